"""The memory that a model of a given size needs at its peak, which is a review."""

from lsplm_spark.core.layout import Layout
from lsplm_spark.engines.memory import MIB, MemoryPlan
from lsplm_spark.pipeline.optimise.objective import FAN_IN
from lsplm_spark.pipeline.optimise.review import AT_ONCE
from lsplm_spark.pipeline.prepare.feature_selection import MOST_ON_THE_DRIVER

_INTERPRETER = 200 * MIB  # Python with NumPy, Arrow and Numba loaded


def plan_memory(features: int, layout: Layout, partitions: int) -> MemoryPlan:
    """Of a large vocabulary, it takes the working set to stay as small as a whole small one."""
    known = min(features, MOST_ON_THE_DRIVER)
    row = 4 * layout.width + 4
    gradient = known * row
    filters = 4 * features * (features > known)
    collected = gradient * (partitions if partitions <= FAN_IN else 1)
    task = _INTERPRETER + known * 4 * (2 * layout.padded_width + 2 * layout.width)
    if features > known:
        task = max(task, _INTERPRETER + min(features, AT_ONCE) * (4 * layout.padded_width + row))
    driver = _INTERPRETER + collected + 4 * gradient + 100 * known + 2 * filters
    return MemoryPlan(features, partitions, gradient, max(collected, filters), driver, task)
