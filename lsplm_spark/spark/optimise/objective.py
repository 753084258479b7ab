"""The objective on Spark: broadcast, `mapPartitions`, `treeReduce`, destroy."""

import math
import operator
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.core.census import Census
from lsplm_spark.core.compiled import compiled
from lsplm_spark.core.objective import Evaluation, Query, evaluate_blocks
from lsplm_spark.core.online import MAX_CHANGE
from lsplm_spark.core.tally import Tally
from lsplm_spark.core.units import census_in
from lsplm_spark.spark.optimise.worker import trim_task_overhead

_FAN_IN = 8  # gradients that one task, or the driver, adds up; each further level of the tree is one more stage


class DistributedObjective:
    """One Spark job an evaluation, with the validation loss in the same job."""

    def __init__(self, blocks: RDD, census: Census) -> None:
        self._blocks, self._size, self._partitions = blocks, len(census.ids), blocks.getNumPartitions()
        self._census = census

    def __call__(self, query: Query) -> Evaluation:
        size, bounds = self._size, _bounds(self._census, query)
        broadcast = self._blocks.context.broadcast(query)

        def evaluate(blocks: Iterable[LabelledBlock]) -> list[Evaluation]:
            found = _summable(evaluate_blocks(blocks, broadcast.value, size), *bounds)
            trim_task_overhead()
            return [found]

        try:
            return self._blocks.mapPartitions(evaluate).treeReduce(operator.add, _depth(self._partitions))
        finally:
            broadcast.destroy()  # unpersist() would leave the driver's copy on disk


def gradient_bytes_collected(gradient: int, partitions: int) -> int:
    """What reaches the driver in one pass, at most. It follows `treeReduce`, whose partial sums are float64."""
    scale, results = max(math.ceil(partitions ** (1 / _depth(partitions))), 2), float(partitions)
    while results > scale + results / scale:
        results /= scale
    return gradient * (partitions if results == partitions else 2 * int(results))


def _depth(partitions: int) -> int:
    return max(math.ceil(math.log(partitions, _FAN_IN)), 1)


def _bounds(census: Census, query: Query) -> tuple[float, float]:
    """What no entry of the summed gradient exceeds, by Cauchy-Schwarz, and what no loss does."""
    census = census if query.units is None else census_in(query.units, census)
    energy = census.training.energy + census.validation.energy
    return MAX_CHANGE * energy.max() if query.round else np.sqrt(energy[0] * energy.max()), 1000 * energy[0]


def _summable(found: Evaluation, gradient_bound: float, loss_bound: float) -> Evaluation:
    """Round to grids on which float64 adds exactly, so the order in which results arrive cannot matter."""
    gradient_grid, loss_grid = (2.0 ** (math.ceil(math.log2(bound)) - 52) for bound in (gradient_bound, loss_bound))
    training, validation = (
        Tally(round(tally.loss / loss_grid) * loss_grid, tally.histogram)
        for tally in (found.training, found.validation)
    )
    return replace(found, training=training, validation=validation, gradient=_on_grid(found.gradient, gradient_grid))


@compiled
def _on_grid(values: NDArray, grid: float) -> NDArray:
    rounded, scale = np.empty(values.shape, np.float32), 1 / grid
    flat, source = rounded.reshape(-1), values.reshape(-1)
    for i in range(len(flat)):
        flat[i] = np.rint(source[i] * scale) * grid
    return rounded
