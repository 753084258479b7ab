"""The objective on an engine: share the weights, map over the partitions, add up, destroy."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.optimiser.objective import Evaluation, Query, evaluate_blocks
from lsplm_spark.core.optimiser.working_set import urge_to_leave_zero
from lsplm_spark.engines.interface import Partitions, Shared
from lsplm_spark.pipeline.optimise.review import review
from lsplm_spark.pipeline.prepare.training_set import TrainingSet

FAN_IN = 4  # the driver adds up this many tasks' gradients; with more, a shuffle does, and the driver gets one


def evaluate(data: TrainingSet, query: Query) -> Evaluation:
    """One pass, which gives the validation loss too."""
    if query.admission and query.admission.beyond_vocabulary:
        return review(data, query)
    blocks = data.blocks
    shared = data.engine.share(query)
    try:
        parts = blocks.map(partial(_evaluate, shared, len(data.selection.vocabulary.ids)))
        return _add_up(parts, partial(_admitted, shared) if query.admission else None)
    finally:
        shared.destroy()  # on Spark, the driver's copy would stay on disk


def _evaluate(query: Shared, size: int, _: int, blocks: Iterable[LabelledBlock]) -> list[Evaluation]:
    return [evaluate_blocks(blocks, query.value, size).as_float32()]


def _admitted(query: Shared, summed: Evaluation) -> Evaluation:
    """The working set's rows, and those that want to leave zero."""
    urge = urge_to_leave_zero(summed.gradient, query.value.admission.penalty.on(summed.touched))
    kept = (urge > 0) | np.isin(summed.touched, query.value.rows)
    return replace(summed, touched=summed.touched[kept], gradient=summed.gradient[kept])


def _add_up(parts: Partitions, sift: Callable[[Evaluation], Evaluation] | None = None) -> Evaluation:
    """Always in the order of the partitions, so that the order in which results arrive changes no bit."""
    if parts.count <= FAN_IN and sift is None:
        return reduce(operator.add, parts.collect())
    ranges = -(-parts.count // FAN_IN)
    with ExitStack() as cleanup:
        shuffled = parts.map(partial(_scatter, ranges)).shuffled(ranges, cleanup)
        summed = shuffled.map(lambda _, received: [reduce(operator.add, received).as_float32()])
        sums = (summed.map(lambda _, own: map(sift, own)) if sift else summed).collect()
    touched = np.concatenate([each.touched for each in sums])
    gradient = np.vstack([each.gradient for each in sums])
    return replace(sums[0], touched=touched, gradient=gradient)


def _scatter(ranges: int, _: int, parts: Iterable[Evaluation]) -> Iterator[tuple[int, Evaluation]]:
    """The first range gets the tallies too."""
    (part,), nothing = parts, Tally(0.0, np.zeros(()), np.zeros(()))
    targets = part.touched % ranges
    for target in range(ranges):
        tallies = (nothing, nothing) if target else (part.training, part.validation)
        yield target, Evaluation(*tallies, part.touched[targets == target], part.gradient[targets == target])
