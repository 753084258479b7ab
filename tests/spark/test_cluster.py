"""What the settings of YARN and Kubernetes leave to Python, by the rules of Spark's configuration page."""

import pytest
from pyspark import SparkConf

from lsplm_spark import InputError
from lsplm_spark.engines.spark import cluster


def conf(**settings):
    return SparkConf(loadDefaults=False).setAll(
        [("spark." + key.replace("_", "."), value) for key, value in settings.items()]
    )


@pytest.mark.parametrize(
    ("settings", "side", "mebibytes"),
    [
        ({"master": "yarn", "executor_memory": "10g"}, "executor", 1024),
        ({"master": "yarn", "executor_memoryOverhead": "2048"}, "executor", 2048),
        (
            {"master": "yarn", "executor_memory": "16g", "yarn_executor_memoryOverheadFactor": "0.1875"},
            "executor",
            3072,
        ),
        ({"master": "k8s://x", "executor_memory": "10g"}, "executor", 1024),
        ({"master": "k8s://x", "executor_memory": "10g", "kubernetes_memoryOverheadFactor": "0.4"}, "executor", 4096),
        ({"master": "yarn", "submit_deployMode": "cluster"}, "driver", 384),
        ({"master": "yarn", "submit_deployMode": "client"}, "driver", 0),
        ({"master": "spark://x"}, "executor", 0),
    ],
)
def test_the_memory_beside_the_heap(settings, side, mebibytes):
    assert cluster.python_budget(conf(**settings), side) == mebibytes * 2**20


@pytest.mark.parametrize(("cpus", "tasks"), [("0.5", 24), ("2", 6), ("3", 4)])
def test_a_task_may_take_any_share_of_the_cores(cpus, tasks):
    settings = conf(master="yarn", executor_cores="6", executor_instances="2", task_cpus=cpus)
    assert cluster.planned_tasks(settings, 6, 10**6) == tasks


def test_a_cap_on_the_address_space_that_no_worker_starts_under_is_refused():
    cluster.check_address_space(conf(executor_pyspark_memory="4g", executor_cores="2"))
    with pytest.raises(InputError, match="at 512 MiB"):
        cluster.check_address_space(conf(executor_pyspark_memory="2g", executor_cores="4"))
