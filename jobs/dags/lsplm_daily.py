"""Each night: wait for the day's data, train, and score. docs/operations.md explains the set-up.

The Airflow Variable `lsplm` holds a JSON object with the keys jobs, conf, ready, store, input and output.
"""

import json
from datetime import UTC, date, datetime, timedelta
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, ObjectStoragePath, Param, task
from airflow.sdk.exceptions import AirflowFailException
from airflow.timetables.interval import CronDataIntervalTimetable


def setting(key: str) -> str:
    """A template, so that the Variable is read when a task runs and not each time this file is parsed."""
    return f"{{{{ var.json.lsplm['{key}'] }}}}"


with DAG(
    "lsplm_daily",
    # With a bare cron string a run would have no interval, and its date would be the day on which it fires.
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2020, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    params={"day": Param(None, type=["null", "string"], format="date", description="The data's day; else yesterday")},
):

    @task
    def data_day(**context: Any) -> str:
        if context["params"]["day"]:
            return date.fromisoformat(context["params"]["day"]).isoformat()
        run = context["dag_run"]  # a manual run may have no interval
        return (run.data_interval_start or run.run_after - timedelta(days=1)).date().isoformat()

    @task.sensor(poke_interval=300, timeout=12 * 3600, mode="reschedule")
    def wait_for_partition(ready: str, day: str) -> bool:
        return ObjectStoragePath(ready.replace("{day}", day).replace("{compact_day}", day.replace("-", ""))).exists()

    @task
    def check_promotion(store: str, day: str) -> None:
        """Fails, with no retry, when the model was not promoted: that marks the run and fires the usual alerts."""
        result = json.loads((ObjectStoragePath(store) / "days" / day / "result.json").read_text())
        if not result["promoted"]:
            raise AirflowFailException(f"{result['version']} was not promoted: {result['reason']}")

    day: Any = data_day()
    train = SparkSubmitOperator(
        task_id="train",
        name="lsplm-train",
        application=setting("jobs") + "/train_daily.py",
        application_args=[setting("conf"), "--date", day],
    )
    score = SparkSubmitOperator(
        task_id="score",
        name="lsplm-score",
        application=setting("jobs") + "/score.py",
        application_args=[
            *("--model", setting("store"), "--input", setting("input"), "--output", setting("output")),
            *("--date", day, "--conf", setting("conf")),
        ],
        trigger_rule="all_done",  # whatever became of training, the live model scores
    )
    wait_for_partition(setting("ready"), day) >> train >> [check_promotion(setting("store"), day), score]
