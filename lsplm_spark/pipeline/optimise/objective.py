"""The objective on an engine: share the weights, map over the partitions, add up, destroy."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from math import ceil

import numpy as np

from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.optimiser.objective import Evaluation, Query, evaluate_blocks, evaluate_numbered
from lsplm_spark.core.optimiser.working_set import urge_to_leave_zero
from lsplm_spark.engines.interface import Partitions, Shared
from lsplm_spark.pipeline.optimise.review import review
from lsplm_spark.pipeline.prepare.training_set import TrainingSet

FAN_IN = 4  # the driver adds up this many tasks' gradients; with more, a shuffle does, and the driver gets one
_BYTES_A_REDUCER = 2**25  # a small sum needs few tasks, and then few pieces


def evaluate(data: TrainingSet, query: Query) -> Evaluation:
    """One pass, which gives the validation loss too."""
    if query.admission and query.admission.beyond_vocabulary:
        return review(data, query)
    size = len(data.selection.vocabulary.ids)
    evaluate_them: Callable[[Iterable, Query], Evaluation]
    if query.review:
        blocks, evaluate_them = data.blocks, partial(evaluate_blocks, size=size)
    else:
        blocks, evaluate_them = data.numbered(query.numbering(size)), evaluate_numbered
        query = replace(query, units=None, origins=None)
    shared = data.engine.share(query)
    try:
        parts = blocks.map(lambda _, own: [evaluate_them(own, shared.value)])
        floats = size * query.packing.layout.width if query.review else query.weights.size * (3 if query.round else 1)
        return _add_up(parts, 4 * floats, partial(_admitted, shared) if query.admission else None)
    finally:
        shared.destroy()  # on Spark, the driver's copy would stay on disk


def _admitted(query: Shared, summed: Evaluation) -> Evaluation:
    """The working set's rows, and those that want to leave zero."""
    assert summed.rows is not None
    urge = urge_to_leave_zero(summed.gradient, query.value.admission.penalty.on(summed.rows))
    kept = (urge > 0) | np.isin(summed.rows, query.value.rows)
    return replace(summed, rows=summed.rows[kept], gradient=summed.gradient[kept])


def _add_up(parts: Partitions, size: int, sift: Callable[[Evaluation], Evaluation] | None = None) -> Evaluation:
    """Always in the order of the partitions, so that the order in which results arrive changes no bit.

    `size` is about the bytes of one task's gradient.
    """
    if (parts.count <= FAN_IN or parts.are_on_the_driver) and sift is None:
        return parts.summed()
    ranges = min(ceil(parts.count / FAN_IN), ceil(parts.count * size / _BYTES_A_REDUCER))
    with ExitStack() as cleanup:
        shuffled = parts.map(partial(_scatter, ranges)).shuffled(ranges, cleanup)
        sums = shuffled.map(partial(_gather, sift)).collect()
    rows = np.concatenate([each.rows for each in sums]) if sift else None
    return replace(sums[0], gradient=np.vstack([each.gradient for each in sums]), rows=rows)


def _scatter(ranges: int, _: int, parts: Iterable[Evaluation]) -> Iterator[tuple[int, tuple[int, Evaluation]]]:
    """Each range of the gradient's rows, with the number of its first. The first range gets the tallies too."""
    (part,), nothing = parts, Tally(0.0, np.zeros(()), np.zeros(()))
    first = 0
    for target, gradient in enumerate(np.array_split(part.gradient, ranges)):
        tallies = (nothing, nothing) if target else (part.training, part.validation)
        yield target, (first, Evaluation(*tallies, gradient))
        first += len(gradient)


def _gather(
    sift: Callable[[Evaluation], Evaluation] | None, _: int, received: Iterable[tuple[int, Evaluation]]
) -> list[Evaluation]:
    firsts, pieces = zip(*received, strict=True)
    summed = reduce(operator.add, pieces)
    if sift is None:
        return [summed]
    rows = firsts[0] + np.arange(len(summed.gradient), dtype=np.int32)
    return [sift(replace(summed, rows=rows))]
