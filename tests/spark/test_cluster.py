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
        ({"master": "k8s://x", "executor_memory": "10g"}, "executor", 1024),
        ({"master": "k8s://x", "executor_memory": "10g", "kubernetes_memoryOverheadFactor": "0.4"}, "executor", 4096),
        ({"master": "yarn", "submit_deployMode": "cluster"}, "driver", 384),
        ({"master": "yarn", "submit_deployMode": "client"}, "driver", 0),
        ({"master": "spark://x"}, "executor", 0),
    ],
)
def test_the_memory_beside_the_heap(settings, side, mebibytes):
    assert cluster.python_budget(conf(**settings), side) == mebibytes * 2**20


def test_a_cap_on_the_address_space_that_no_worker_starts_under_is_refused():
    cluster.check_address_space(conf(executor_pyspark_memory="4g", executor_cores="2"))
    with pytest.raises(InputError, match="at 512 MiB"):
        cluster.check_address_space(conf(executor_pyspark_memory="2g", executor_cores="4"))
