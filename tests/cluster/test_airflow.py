import json
import os
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pyspark
import pytest

from lsplm_spark import Scorer
from tests.logs import ROOT, shuffle_labels, write_config, write_days
from tests.processes import ENVIRONMENT, SCRIPTS

pytestmark = pytest.mark.slow

LOAD = """
from pyspark.sql import SparkSession
spark = SparkSession.builder.enableHiveSupport().getOrCreate()
spark.sql("create database ads")
clicks = spark.read.parquet("clicks").selectExpr("*", "string(dt) as day").drop("dt").withColumnRenamed("day", "dt")
spark.conf.set("hive.exec.dynamic.partition.mode", "nonstrict")
clicks.write.format("hive").option("fileFormat", "parquet").partitionBy("dt").saveAsTable("ads.impressions")
"""


@pytest.mark.parametrize("installed", ["LSPLM_AIRFLOW", "LSPLM_AIRFLOW2"])
def test_three_nights_from_hive_to_hive_with_a_refusal_on_the_last(tmp_path, installed):
    if not os.environ.get(installed):
        pytest.skip(f"{installed} does not name an environment with Airflow")
    airflow = Path(os.environ[installed], "bin/airflow")
    shuffle_labels(write_days(tmp_path / "clicks", 4) / "dt=2026-12-04")
    (tmp_path / "spark-defaults.conf").write_text(
        f"spark.sql.warehouse.dir {tmp_path}/warehouse\nspark.ui.enabled false\n"
        f"spark.hadoop.javax.jdo.option.ConnectionURL jdbc:derby:{tmp_path}/metastore;create=true\n"
    )
    variable = {
        "jobs": str(ROOT / "jobs"),
        "conf": write_config(tmp_path, "table:ads.impressions"),
        "ready": f"file://{tmp_path}/warehouse/ads.db/impressions/dt={{day}}",
        "store": f"file://{tmp_path}/models",
        "input": "table:ads.impressions",
        "output": "table:ads.scores",
        "python": str(SCRIPTS / "python"),
    }
    environment = ENVIRONMENT | {
        "PATH": f"{airflow.parent}:{ENVIRONMENT['PATH']}",  # as in an Airflow that was activated
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "SPARK_CONF_DIR": str(tmp_path),
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "jobs/dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_VAR_LSPLM": json.dumps(variable),
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
    }

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode

    assert run(SCRIPTS / "python", "-c", LOAD) == run(airflow, "db", "migrate") == 0
    codes = [run(airflow, "dags", "test", "lsplm_daily", f"2026-12-0{firing}T00:00:00Z") for firing in (3, 3, 4, 5)]
    query = "select state, try_number from task_instance where task_id = ? order by start_date"
    states = {
        task: sqlite3.connect(tmp_path / "airflow.db").execute(query, [task]).fetchall()
        for task in ("train", "check_promotion", "score")
    }
    assert states["train"] == states["score"] == [("success", 1)] * 3
    assert states["check_promotion"] == [("success", 1), ("success", 1), ("failed", 1)]
    assert codes == [0, 0, 0, 1]
    results = {day: json.loads((tmp_path / f"models/days/2026-12-0{day}/result.json").read_text()) for day in (2, 3, 4)}
    for day, scored_by in ((2, 2), (3, 3), (4, 3)):
        scores = pq.read_table(tmp_path / f"warehouse/ads.db/scores/dt=2026-12-0{day}")
        assert len(scores) == 15_000
        np.testing.assert_allclose(scores["score"], Scorer.load(results[scored_by]["model"]).score(scores), atol=1e-6)
