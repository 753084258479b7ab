"""`LSPLMClassifier` where Spark's `LogisticRegression` stood."""

import re

import numpy as np
import pytest
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F
from sklearn.metrics import log_loss, roc_auc_score

from lsplm_spark import InputError, LSPLMClassifier, Scorer

QUICK = {"numRegions": 2, "maxIter": 6, "l1": 0.1}


@pytest.fixture(scope="module")
def points(spark):
    rows = np.random.default_rng(0).uniform(-1, 1, (400, 3)).tolist()
    frame = spark.createDataFrame(
        [(x, y, float(x + noise > y), int(x > 0)) for x, y, noise in rows], ["x", "y", "label", "shop"]
    )
    return VectorAssembler(inputCols=["x", "y"], outputCol="features").transform(frame)


@pytest.fixture(scope="module")
def model(points):
    return LSPLMClassifier(**QUICK).fit(points)


def test_the_inputs_columns_stay_the_same_columns(spark, points, model):
    assert model.transform(points).select(points.shop, "probability").count() == 400
    shops = spark.createDataFrame([(0, "north"), (1, "south")], ["shop", "town"])
    scored = model.transform(points.join(shops, points.shop == shops.shop))
    assert scored.drop(shops.shop).columns.count("shop") == scored.columns.count("shop") - 1 == 1


def test_only_the_models_columns_reach_python_and_a_later_filter_prunes_partitions(spark, points, model, tmp_path):
    wide = points.withColumns({f"further{place}": F.rand(place) for place in range(100)})
    wide.write.partitionBy("shop").parquet(str(tmp_path / "wide"))
    for file in tmp_path.glob("wide/shop=1/*.parquet"):
        file.write_text("reading this would fail")
    scored = model.transform(spark.read.schema(wide.schema).parquet(str(tmp_path / "wide"))).where("shop = 0")
    assert len(scored.collect()) == points.where("shop = 0").count()
    plan = scored._jdf.queryExecution().executedPlan().toString()
    (arguments,) = re.findall(r"ArrowEvalPython \[\w+\((.*?)\)#", plan)
    assert set(re.findall(r"(\w+)#", arguments)) == {"features"}


def test_the_outputs_describe_themselves_as_sparks_do_and_assemble_on_a_stream(spark, points, model, tmp_path):
    theirs = LogisticRegression(maxIter=2).fit(points).transform(points).schema
    assert [field.metadata for field in model.transform(points).schema] == [field.metadata for field in theirs]
    points.write.parquet(str(tmp_path / "in"))
    stream = model.transform(spark.readStream.schema(points.schema).parquet(str(tmp_path / "in")))
    assembled = VectorAssembler(inputCols=["probability", "rawPrediction"], outputCol="both").transform(stream)
    writer = assembled.writeStream.format("memory").queryName("assembled").trigger(availableNow=True)
    writer.option("checkpointLocation", str(tmp_path / "checkpoint")).start().awaitTermination()
    assert [row.both.size for row in spark.table("assembled").collect()] == [4] * 400


def test_single_rows_and_summaries_agree_with_transform_and_with_sklearn(points, model):
    rows = model.transform(points).collect()
    for row in rows[:20]:
        assert model.predict(row.features) == model.predict(row) == row.prediction
        np.testing.assert_allclose(model.predictProbability(row.features), row.probability, atol=1e-9)
        np.testing.assert_allclose(model.predictRaw(row.features), row.rawPrediction, atol=1e-6)
    assert (model.numFeatures, model.numClasses) == (2, 2)
    labels, scores = np.array([(row.label, row.probability[1]) for row in rows]).T
    assert model.summary.areaUnderROC == pytest.approx(roc_auc_score(labels, scores))
    part = model.evaluate(points.where("shop = 1"))
    chosen = np.array([row.shop == 1 for row in rows])
    assert part.logLoss == pytest.approx(log_loss(labels[chosen], scores[chosen]))
    assert part.areaUnderROC == pytest.approx(BinaryClassificationEvaluator(numBins=0).evaluate(part.predictions))


def test_large_ids_beside_nulls_and_the_hour_that_comes_twice_score_as_without_spark(spark, tmp_path):
    """Before Spark 4.1 the columns pass through pandas, which would round the one and move the other."""
    columns = "if(id % 5 = 0, null, 9007199254740992 + id % 2) as big", "int(id % 2 = 0 or id % 7 = 0) as label"
    frame = spark.range(200).selectExpr(*columns, "timestamp_seconds(1792888200 + 3600 * (id % 2)) as at")
    frame = frame.selectExpr("*", "array(big, null) as bigs")
    fitted = LSPLMClassifier(ownCols=["big", "bigs", "at"], **QUICK).fit(frame)
    fitted.save(str(tmp_path / "model"))
    expected = Scorer.load(tmp_path / "model").score(
        [row.asDict() for row in frame.withColumn("at", F.expr("string(at)")).collect()]
    )
    spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
    try:
        found = fitted.transform(frame).select(vector_to_array("probability")[1]).collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert expected.std() > 0.1
    np.testing.assert_allclose(np.ravel(found), expected, atol=1e-9)


def test_what_logistic_regression_has_and_we_lack_names_its_counterpart(points, model):
    with pytest.raises(TypeError, match=r"no regParam.*learnt.*l1, l21 and l2"):
        LSPLMClassifier(regParam=0.01)
    with pytest.raises(AttributeError, match="no regParam"):
        LSPLMClassifier().setRegParam(0.01)
    with pytest.raises(AttributeError, match=r"no coefficients.*weightsTable\(\)"):
        _ = model.coefficients
    attempts = (
        lambda: LSPLMClassifier(threshold=1.5),
        lambda: model.copy().setThreshold(-0.1),
        lambda: model.transform(points, {model.threshold: float("nan")}),
    )
    for attempt in attempts:
        with pytest.raises(InputError, match="from 0 to 1"):
            attempt()
