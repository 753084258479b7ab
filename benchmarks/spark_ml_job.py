"""Spark ML's logistic regression as its expert would run it. Usage: spark_ml_job.py LOG TRAIN TEST OUT

The ids are hashed once, spread over both cores and cached: `fit` would otherwise hash them anew in each of its scans.
2^19 buckets hold the standard log's 450,000 ids, and each further bucket lengthens every gradient. One HashingTF
takes all ids, since VectorAssembler would ship large metadata with every task. Prints its figures as JSON.
"""

import json
import sys
import time

from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import HashingTF
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

_SCALARS = ["user_id", "age_band", "device", "item_id", "category", "brand", "floor(4 * ln(price)) + 100"]
_IDS = ", ".join(f"{name} + {place}0000000" for place, name in enumerate(_SCALARS, 2))
_TEXTS = ["user_id", "pages_before", "position", "item_id", "director", "release_year"]
_TEXTS += [f"floor(4 * ln(1 + {name}))" for name in ("popularity", "vote_avg", "vote_cnt", "budget", "runtime")]
_ARRAYS = ["liked_items", "liked_genres", "liked_tags", "genres", "tags", "actors"]
_TOKENS = ", ".join(f"xxhash64({place}, {text})" for place, text in enumerate(_TEXTS))
_ELEMENTS = ", ".join(f"transform(ifnull({name}, array(null)), each -> xxhash64('{name}', each))" for name in _ARRAYS)
_FLAT = [f"xxhash64({place}, c{place})" for place in range(26)]
_FLAT += [f"xxhash64({26 + place}, floor(2 * ln(1 + i{place})))" for place in range(13)]
# By log: the ids, the buckets, and the L2 penalty on the scale of one row's loss.
LOGS = {
    "standard": (f"concat(history, transform(tags, tag -> tag + 10000000), array({_IDS}))", 2**19, 100.0),
    "long-tail": ("concat(history, transform(tags, tag -> tag + 10000000))", 2**19, 100.0),
    "flat": (f"array({', '.join(_FLAT)})", 2**20, 30.0),
    "ranklens": (f"concat({_ELEMENTS}, array({_TOKENS}))", 2**16, 100.0),
}


def main(log: str, train: str, test: str, out: str) -> None:
    ids, buckets, penalty = LOGS[log]
    settings = {
        "spark.driver.memory": "14g",
        "spark.driver.extraJavaOptions": "-XX:+UseTransparentHugePages",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    context = spark.sparkContext

    def hashed(frame: DataFrame) -> DataFrame:
        hashing = HashingTF(inputCol="ids", outputCol="features", numFeatures=buckets)
        return hashing.transform(frame.selectExpr(f"{ids} as ids", "clicked as label")).select("features", "label")

    rows = hashed(spark.read.parquet(train))
    if log == "ranklens":  # it is one split
        rows = rows.repartition(context.defaultParallelism)
    rows = rows.cache()
    stage = LogisticRegression(regParam=penalty / rows.count(), standardization=False)
    context.setJobGroup("fit", "fit")
    model = stage.fit(rows)
    model.write().overwrite().save(out)
    saved = time.time()
    jobs = [context._jsc.sc().statusStore().job(n) for n in sorted(context.statusTracker().getJobIdsForGroup("fit"))]
    ends = [job.completionTime().get().getTime() / 1000 for job in jobs if "RDDLossFunction" in job.name()]
    iterations, score = model.summary.totalIterations, vector_to_array("probability")[1]
    losses = model.transform(hashed(spark.read.parquet(test))).select(
        -F.log(F.when(F.col("label") == 1, score).otherwise(1 - score))
    )
    figures = {"saved": saved, "iterations": iterations, "iteration": (ends[-1] - ends[0]) / iterations}
    print(json.dumps(figures | {"test log loss": losses.groupBy().avg().first()[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
