"""The objective on Spark: broadcast, `mapPartitions`, add up, destroy."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np
from pyspark import RDD, Broadcast

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.core.objective import Evaluation, Query, evaluate_blocks
from lsplm_spark.core.tally import Tally
from lsplm_spark.core.working_set import urge_to_leave_zero
from lsplm_spark.spark.optimise.review import review
from lsplm_spark.spark.optimise.worker import in_order, trim_task_overhead
from lsplm_spark.spark.prepare.training_set import TrainingSet

FAN_IN = 4  # the driver adds up this many tasks' gradients; with more, a shuffle does, and the driver gets one


def evaluate(data: TrainingSet, query: Query) -> Evaluation:
    """One Spark job an evaluation, with the validation loss in the same job."""
    if query.admission and query.admission.beyond_census:
        return review(data, query)
    broadcast = data.blocks.context.broadcast(query)
    try:
        parts = data.blocks.mapPartitions(partial(_evaluate, broadcast, len(data.vocabulary.census.ids)))
        return _add_up(parts, partial(_admitted, broadcast) if query.admission else None)
    finally:
        broadcast.destroy()  # unpersist() would leave the driver's copy on disk


def _evaluate(query: Broadcast, size: int, blocks: Iterable[LabelledBlock]) -> list[Evaluation]:
    found = evaluate_blocks(blocks, query.value, size)
    trim_task_overhead()
    return [_compact(found)]


def _admitted(query: Broadcast, summed: Evaluation) -> Evaluation:
    """The working set's rows, and those that want to leave zero."""
    urge = urge_to_leave_zero(summed.gradient, query.value.admission.penalty.on(summed.touched))
    kept = (urge > 0) | np.isin(summed.touched, query.value.rows)
    return replace(summed, touched=summed.touched[kept], gradient=summed.gradient[kept])


def _add_up(parts: RDD, sift: Callable[[Evaluation], Evaluation] | None = None) -> Evaluation:
    """Always in the order of the partitions, so that the order in which results arrive changes no bit."""
    if parts.getNumPartitions() <= FAN_IN and sift is None:
        return reduce(operator.add, parts.collect())
    ranges = -(-parts.getNumPartitions() // FAN_IN)
    shuffled = parts.mapPartitionsWithIndex(partial(_scatter, ranges)).partitionBy(ranges, int)
    try:
        summed = shuffled.mapPartitions(lambda received: [_compact(reduce(operator.add, in_order(received)))])
        sums = (summed.map(sift) if sift else summed).collect()
    finally:
        shuffled.cleanShuffleDependencies()
    touched, gradient = np.concatenate([each.touched for each in sums]), np.vstack([each.gradient for each in sums])
    return replace(sums[0], touched=touched, gradient=gradient)


def _scatter(ranges: int, source: int, parts: Iterable[Evaluation]) -> Iterator[tuple[int, tuple[int, Evaluation]]]:
    """The first range gets the tallies too."""
    (part,), nothing = parts, Tally(0.0, np.zeros(()))
    targets = part.touched % ranges
    for target in range(ranges):
        tallies = (nothing, nothing) if target else (part.training, part.validation)
        yield target, (source, Evaluation(*tallies, part.touched[targets == target], part.gradient[targets == target]))


def _compact(found: Evaluation) -> Evaluation:
    return replace(found, gradient=found.gradient.astype(np.float32))
