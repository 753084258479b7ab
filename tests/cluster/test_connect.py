import subprocess
import sys

import pytest

from tests.processes import ENVIRONMENT

pytestmark = pytest.mark.slow

PROGRAM = """
from pyspark.sql import SparkSession
from lsplm_spark import LSPLMClassifier, LSPLMModel
spark = SparkSession.builder.remote("local[1]").getOrCreate()
frame = spark.sql("select 1 as a, 1 as label")
for step in (lambda: LSPLMClassifier(ownCols=["a"]).fit(frame), lambda: LSPLMModel.load("models")):
    try:
        step()
    except RuntimeError as error:
        print(error)
spark.stop()
"""


def test_what_cannot_work_over_spark_connect_says_so(tmp_path):
    on_a_free_port = ENVIRONMENT | {"SPARK_TESTING": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=on_a_free_port, text=True, timeout=300
    )
    assert "Training does not work over Spark Connect" in printed
    assert "Loading a model does not work over Spark Connect" in printed
