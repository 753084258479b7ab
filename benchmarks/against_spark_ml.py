"""Us against Spark ML on the standard log, in one session: the same Parquet files, cores and memory.

Spark ML gets one HashingTF over all ids, as integers. VectorAssembler would ship large metadata with every task.
"""

import shutil
import time
from collections.abc import Callable
from typing import Any

from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import FMClassifier, LogisticRegression
from pyspark.ml.feature import HashingTF, SQLTransformer
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession
from standard_log import (
    FOLDER,
    classifier,
    empty_job_seconds,
    next_day,
    show,
    standard_config,
    standard_log,
    time_iterations,
)

from lsplm_spark.ml.classifier import prepare_dataset
from lsplm_spark.spark.evaluate.metrics import rank
from lsplm_spark.spark.launch import start_spark
from lsplm_spark.spark.tables.labels import Classes, read_labels
from lsplm_spark.workflows.evaluate import evaluate
from lsplm_spark.workflows.parts.request import Request
from lsplm_spark.workflows.score import score
from lsplm_spark.workflows.train import train

ROWS = 2_000_000
LINEAR_L1 = 30.0  # on the scale of one row's loss
MOST_ITERATIONS = 1000  # far more than it needs to converge
OUT = FOLDER / "out"
_SCALARS = ["user_id", "age_band", "device", "item_id", "category", "brand", "floor(4 * ln(price)) + 100"]
_IDS = ", ".join(f"{name} + {place}0000000" for place, name in enumerate(_SCALARS, 2))
_TOKENS = f"SELECT *, concat(history, transform(tags, tag -> tag + 10000000), array({_IDS})) AS ids FROM __THIS__"


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = run()
    return time.perf_counter() - began, result


def pipeline(stage: Any) -> Pipeline:
    hashing = HashingTF(inputCol="ids", outputCol="features", numFeatures=2**20)
    return Pipeline(stages=[SQLTransformer(statement=_TOKENS), hashing, stage.setLabelCol("clicked")])


def linear() -> Pipeline:
    return pipeline(
        LogisticRegression(regParam=LINEAR_L1 / ROWS, elasticNetParam=1, standardization=False, maxIter=MOST_ITERATIONS)
    )


def their_scores(model: PipelineModel, frame: DataFrame) -> DataFrame:
    return model.transform(frame).select("page_view_id", "clicked", vector_to_array("probability")[1].alias("score"))


def their_logloss(model: PipelineModel, frame: DataFrame) -> float:
    return rank(read_labels(their_scores(model, frame), "clicked", None, Classes(), "test").frame, "score").logloss


def fit_with_passes(spark: SparkSession, stages: Pipeline, source: str) -> tuple[list[float], PipelineModel]:
    """Fit, and return when each job that `source` submitted ended, in seconds since the first one began."""
    store, group = spark.sparkContext._jsc.sc().statusStore(), f"fit-{time.time()}"
    spark.sparkContext.setJobGroup(group, group)
    model = stages.fit(spark.read.parquet(standard_log()))
    jobs = [store.job(number) for number in sorted(spark.sparkContext.statusTracker().getJobIdsForGroup(group))]
    passes = [job for job in jobs if source in job.name()]
    first = passes[0].submissionTime().get().getTime()
    return [(job.completionTime().get().getTime() - first) / 1000 for job in passes], model


def compare(spark: SparkSession) -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    stage = classifier(maxIter=50)
    with prepare_dataset(stage, spark.read.parquet(standard_log())) as data:
        split = time_iterations(stage, data)
    show("LS-PLM, an iteration", {**split, "an empty job": empty_job_seconds(spark)})
    ours, result = timed(lambda: train(spark, standard_config()))
    loss = evaluate(spark, Request(result.model, next_day())).logloss
    show("LS-PLM", {"seconds": ours, **result.seconds, "iterations": result.summary.iterations, "test log loss": loss})
    fitting, (ends, model) = timed(lambda: fit_with_passes(spark, linear(), "RDDLossFunction"))
    theirs = fitting + timed(lambda: model.save(str(OUT / "pipeline")))[0]
    iteration = ends[49] / 50  # their first 50 passes: 50 iterations take at least as long
    counts = {"iterations": model.stages[-1].summary.totalIterations, "passes": len(ends), "iteration": iteration}
    loss = their_logloss(model, spark.read.parquet(next_day()))
    show("Logistic regression", {"seconds": theirs, "optimise": ends[-1], **counts, "test log loss": loss})
    print(f"An iteration: {split['iteration'] / iteration:.2f}x. Table to saved model: {ours / theirs:.2f}x")
    request, keep = Request(result.model, standard_log()), ["page_view_id", "clicked"]
    ours = timed(lambda: score(spark, request, str(OUT / "our-scores"), keep))[0]
    scores = their_scores(model, spark.read.parquet(standard_log()))
    theirs = timed(lambda: scores.write.parquet(str(OUT / "scores")))[0]
    print(f"Scoring: LS-PLM {ours:.1f} s, Spark ML {theirs:.1f} s, {ours / theirs:.2f}x", flush=True)


def factorisation_machine(spark: SparkSession) -> None:
    ends, _ = fit_with_passes(
        spark, pipeline(FMClassifier(maxIter=2, stepSize=0.01)), "treeAggregate at GradientDescent"
    )
    show("FMClassifier with 8 factors", {"iteration": ends[-1] - ends[-2]})


if __name__ == "__main__":
    compare(start_spark())
    factorisation_machine(start_spark())
