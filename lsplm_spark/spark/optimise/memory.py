"""The memory plan: what a model of a given size needs, held against what the cluster was given."""

import logging
from dataclasses import dataclass

from pyspark import SparkConf, SparkContext

from lsplm_spark.core.layout import Layout
from lsplm_spark.errors import InputError
from lsplm_spark.spark.cluster import MIB, RESERVED, address_space, machine_memory, python_budget, size_setting
from lsplm_spark.spark.optimise.objective import FAN_IN
from lsplm_spark.spark.optimise.review import AT_ONCE
from lsplm_spark.spark.prepare.vocabulary import MOST_ON_THE_DRIVER

log = logging.getLogger(__name__)

_INTERPRETER = 200 * MIB  # Python with NumPy, Arrow and Numba loaded
_SMALLER = "or lower features.max_features or model.regions"


@dataclass(frozen=True)
class MemoryPlan:
    """Bytes at the peak, which is a review. docs/performance.md derives them."""

    gradient: int
    collected: int
    driver_jvm: int
    driver_python: int
    task_python: int

    @classmethod
    def of(cls, features: int, layout: Layout, partitions: int) -> "MemoryPlan":
        """Of a large vocabulary, it takes the working set to stay as small as a whole small one."""
        known, row = min(features, MOST_ON_THE_DRIVER), 4 * layout.width + 4
        gradient, filters = known * row, 4 * features * (features > known)
        collected = gradient * (partitions if partitions <= FAN_IN else 1)
        task = _INTERPRETER + known * 4 * (2 * layout.padded_width + 2 * layout.width)
        if features > known:
            task = max(task, _INTERPRETER + min(features, AT_ONCE) * (8 * layout.padded_width + row))
        driver = _INTERPRETER + collected + 4 * gradient + 100 * known + 2 * filters
        return cls(gradient, max(collected, filters), 2 * max(collected, filters), driver, task)


def check_memory(context: SparkContext, layout: Layout, partitions: int, features: int) -> None:
    """Refuse a plan that cannot fit, and log one that comes close."""
    plan = MemoryPlan.of(features, layout, partitions)
    demands = _demands(context, plan, partitions)
    log.log(
        logging.INFO if any(given and needed > given / 2 for _, needed, given, _ in demands) else logging.DEBUG,
        "Memory plan for %s features: driver JVM %s, driver Python %s, each task's Python %s.",
        f"{features:,}",
        *map(_size, (plan.driver_jvm, plan.driver_python, plan.task_python)),
    )
    shortfalls = [
        f"{what} needs {_size(needed)} and has {_size(given)}. {remedy}, {_SMALLER}."
        for what, needed, given, remedy in demands
        if given and needed > given
    ]
    if shortfalls:
        raise InputError(f"A model of {features:,} features will not fit. " + " ".join(shortfalls))


def _demands(context: SparkContext, plan: MemoryPlan, partitions: int) -> list[tuple[str, int, int, str]]:
    """What needs memory, how much, how much it has (0 for no limit), and the remedy."""
    conf, jvm = context.getConf(), context._jvm
    assert jvm is not None
    local = str(context.master).startswith("local")
    python = plan.driver_python + local * min(partitions, context.defaultParallelism) * plan.task_python
    result_limit = size_setting(conf, "spark.driver.maxResultSize", "1g", "b")
    demands = [
        ("A pass's result", plan.collected, result_limit, "Raise spark.driver.maxResultSize"),
        ("The driver's JVM", plan.driver_jvm, jvm.Runtime.getRuntime().maxMemory(), "Raise spark.driver.memory"),
        ("Python on the driver's machine", python, machine_memory(), "Use a larger machine or container"),
    ]
    return demands if local else demands + cluster_demands(conf, plan)


def cluster_demands(conf: SparkConf, plan: MemoryPlan) -> list[tuple[str, int, int, str]]:
    tasks = int(conf.get("spark.executor.cores", "1")) // int(conf.get("spark.task.cpus", "1"))
    heap, overhead = size_setting(conf, "spark.executor.memory", "1g"), "Raise spark.{}.memoryOverhead"
    return [
        ("An executor's JVM", 2 * plan.gradient, heap, "Raise spark.executor.memory"),
        (
            "An executor's Python",
            tasks * plan.task_python,
            python_budget(conf, "executor"),
            overhead.format("executor"),
        ),
        ("The driver's Python", plan.driver_python, python_budget(conf, "driver"), overhead.format("driver")),
        (
            "A worker's address space",
            RESERVED + plan.task_python,
            address_space(conf),
            "Unset spark.executor.pyspark.memory",
        ),
    ]


def _size(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / MIB:.1f} MiB"
