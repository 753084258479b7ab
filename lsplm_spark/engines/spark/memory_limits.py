"""The memory that Spark's settings give each part of a run."""

import pyspark
from pyspark import SparkConf

from lsplm_spark.engines.memory import Demand, MemoryPlan, on_this_machine
from lsplm_spark.engines.spark.cluster import RESERVED, address_space, python_budget, size_setting, tasks_on


def demands_of(context: "pyspark.SparkContext", plan: MemoryPlan) -> list[Demand]:
    conf = context.getConf()
    jvm = context._jvm
    assert jvm is not None
    is_local = str(context.master).startswith("local")
    result_limit = size_setting(conf, "spark.driver.maxResultSize", "1g", "b")
    heap = jvm.Runtime.getRuntime().maxMemory()
    demands = [
        Demand("A pass's result", plan.collected, result_limit, "Raise spark.driver.maxResultSize"),
        Demand("The driver's JVM", 2 * plan.collected, heap, "Raise spark.driver.memory"),
        on_this_machine(plan, context.defaultParallelism if is_local else 0),
    ]
    return demands if is_local else demands + cluster_demands(conf, plan)


def cluster_demands(conf: SparkConf, plan: MemoryPlan) -> list[Demand]:
    tasks = tasks_on(conf, int(conf.get("spark.executor.cores", "1")))
    heap = size_setting(conf, "spark.executor.memory", "1g")
    on_executor, on_driver = python_budget(conf, "executor"), python_budget(conf, "driver")
    addressed = RESERVED + plan.task_python
    return [
        Demand("An executor's JVM", 2 * plan.gradient, heap, "Raise spark.executor.memory"),
        Demand("An executor's Python", tasks * plan.task_python, on_executor, "Raise spark.executor.memoryOverhead"),
        Demand("The driver's Python", plan.driver_python, on_driver, "Raise spark.driver.memoryOverhead"),
        Demand("A worker's address space", addressed, address_space(conf), "Unset spark.executor.pyspark.memory"),
    ]
