import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from lsplm_spark.core.kernel import learner
from lsplm_spark.core.kernel.blocks import LabelledBlock, SessionBlock, SparseRows
from lsplm_spark.core.kernel.learner import Lesson, Round
from lsplm_spark.core.kernel.logits import Kernel
from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Layout
from lsplm_spark.core.optimiser import objective
from lsplm_spark.core.optimiser.objective import Query, evaluate_blocks
from lsplm_spark.core.packing import Packing
from tests import reference

FEATURES = 9
ROWS = np.arange(FEATURES + 1, dtype=np.int32)
FLOAT32 = {"rtol": 1e-6, "atol": 1e-5}  # in which gradients are summed


def rows_of(dense):
    matrix = sparse.csr_matrix(dense, dtype=np.float32)
    return SparseRows(matrix.indptr, matrix.indices + 1, matrix.data)


def problem(layout):
    """A grouped block, the same rows as a dense matrix, and weights. One session is longer than a tile."""
    random = np.random.default_rng(layout.width)
    lengths = np.array([1, 3, 150, 2, 7, 1, 40])
    common, own = (
        (random.normal(size=(rows, FEATURES)) * (random.random((rows, FEATURES)) < 0.4)).astype(np.float32)
        for rows in (len(lengths), lengths.sum())
    )
    common[:, 4:], own[:, :4] = 0, 0
    features = SessionBlock(rows_of(common), rows_of(own), np.insert(np.cumsum(lengths), 0, 0).astype(np.int32))
    block = LabelledBlock(features, random.random(len(own)) < 0.3, random.uniform(0, 2, len(own)).astype(np.float32))
    weights = random.normal(0, 0.7, (FEATURES + 1, layout.width)).astype(np.float32)
    return block, (np.repeat(common, lengths, axis=0) + own).astype(float), weights


def run(layout, weights, block):
    found = evaluate_blocks([block], Query.of(layout, ROWS, weights), len(ROWS))
    return found.training.loss, found.gradient


@pytest.mark.parametrize("regions", [1, 2, 3, 9, 12, 64])
def test_loss_and_gradient_match_the_plain_formula(regions):
    block, X, weights = problem(Layout(regions))
    loss, gradient = run(Layout(regions), weights, block)
    plain = weights.astype(float), X, block.clicked, block.row_weights.astype(float), regions
    assert loss == pytest.approx(reference.loss(*plain), rel=1e-9)
    np.testing.assert_allclose(gradient, reference.gradient(*plain), **FLOAT32)


@pytest.mark.parametrize("layout", [Layout(3), Layout(3, shared=True), Layout(1, position=True), Layout(3, True, True)])
def test_gradient_matches_finite_differences(layout):
    block, X, weights = problem(layout)
    terms = layout.regions, layout.shared, layout.position
    expected = np.zeros(weights.shape)
    for at in np.ndindex(weights.shape):
        step = np.zeros(weights.shape)
        step[at] = 1e-5
        ahead, behind = (
            reference.loss(weights + s, X, block.clicked, block.row_weights, *terms) for s in (step, -step)
        )
        expected[at] = (ahead - behind) / 2e-5
    np.testing.assert_allclose(run(layout, weights, block)[1], expected, **FLOAT32)
    probability = Kernel(layout, weights).predict(block.features).probability
    np.testing.assert_allclose(probability, reference.probability(weights.astype(float), X, *terms), rtol=1e-9)


@pytest.mark.parametrize("logits", [[100, -100, -100, 100], [100, -100, 100, 100], [-100, -100, -100, -100]])
def test_logits_of_100_give_the_exact_finite_answer(logits):
    block, X, weights = problem(Layout(2))
    weights[:], weights[0] = 0, logits
    loss, gradient = run(Layout(2), weights, block)
    plain = weights.astype(float), X, block.clicked, block.row_weights.astype(float), 2
    assert loss == pytest.approx(reference.loss(*plain))
    np.testing.assert_allclose(gradient, reference.gradient(*plain), **FLOAT32)


def test_gradient_does_not_depend_on_grouping():
    block, X, weights = problem(Layout(3))
    flat = LabelledBlock(SessionBlock.ungrouped(rows_of(X)), block.clicked, block.row_weights)
    for grouped, ungrouped in zip(run(Layout(3), weights, block), run(Layout(3), weights, flat), strict=True):
        np.testing.assert_allclose(grouped, ungrouped, **FLOAT32)


@pytest.mark.parametrize("is_review", [False, True])
def test_a_working_set_is_the_whole_model_with_zeros_elsewhere(is_review):
    block, X, weights = problem(Layout(3))
    rows = np.array([0, 2, 5, 9], np.int32)
    whole = np.zeros(weights.shape)
    whole[rows] = weights[rows]
    review = Packing.all_wide(Layout(3), len(ROWS)) if is_review else None
    found = evaluate_blocks([block], replace(Query.of(Layout(3), rows, weights[rows]), review=review), len(ROWS))
    expected = reference.gradient(whole, X, block.clicked, block.row_weights.astype(float), 3)
    np.testing.assert_allclose(found.gradient, expected if is_review else expected[rows], **FLOAT32)


@pytest.mark.parametrize("layout", [Layout(1), Layout(3, shared=True), Layout(3, True, True)])
def test_a_narrow_row_is_a_wide_one_with_only_its_linear_weight(layout):
    block, _, weights = problem(layout)
    packing = Packing(layout, ROWS % 3 == 0)
    weights[~packing.is_wide] *= np.arange(layout.width) == layout.linear
    found = evaluate_blocks([block], Query(packing, ROWS, packing.pack(weights)), len(ROWS))
    loss, gradient = run(layout, weights, block)
    assert Packing.fitting(layout, weights).is_wide.tolist() == packing.is_wide.tolist()
    assert found.training.loss == pytest.approx(loss, rel=1e-12)
    assert found.gradient.size < 5 * layout.width + 6
    np.testing.assert_array_equal(packing.unpack(packing.pack(weights)), weights)
    np.testing.assert_allclose(found.gradient, packing.pack(gradient), **FLOAT32)


def test_a_long_sum_is_made_of_shorter_ones(monkeypatch):
    block, _, weights = problem(Layout(3))
    monkeypatch.setattr(objective, "_ROWS_A_SUM", 300)
    found = evaluate_blocks([block] * 5, Query.of(Layout(3), ROWS, weights), len(ROWS))
    np.testing.assert_allclose(found.gradient / 5, run(Layout(3), weights, block)[1], **FLOAT32)


def test_values_that_are_all_one_are_not_pickled():
    ones, others = (rows_of(np.full((100, 100), value)) for value in (1, 2))
    assert len(pickle.dumps(ones)) < 0.6 * len(pickle.dumps(others))
    for rows in (ones, others):
        np.testing.assert_equal(pickle.loads(pickle.dumps(rows)).arrays, rows.arrays)


RATE, STEP = 1e-3, 1e-3 / np.sqrt((0.01 + 0.25) * 1e4)


def tiny_round(packing, weights, block, turn=None):
    """Its curvature so far is so large that the steps stay as they are."""
    known = packing.pack(np.full(weights.shape, 1e4, np.float32))
    l2 = np.full((1, weights.shape[1]), 0.01, np.float32)
    energy = np.where(ROWS, 1e9, block.row_weights.sum()).astype(np.float32)
    plan = Round(known, energy, l2, np.zeros_like(ROWS), RATE, 1, (0,), turn)
    return evaluate_blocks([block], Query(packing, ROWS, packing.pack(weights), round=plan), len(ROWS))


def test_the_samples_of_successive_rounds_cover_all_rows_and_each_stands_for_all(monkeypatch):
    monkeypatch.setattr(learner, "ENOUGH_ROWS", 1_000)
    random, layout = np.random.default_rng(0), Layout(3)
    features = SessionBlock.ungrouped(rows_of(random.random((3_500, FEATURES)) < 0.5))
    block = LabelledBlock(features, random.random(3_500) < 0.3, np.ones(3_500, np.float32))
    packing, weights = Packing.all_wide(layout, len(ROWS)), problem(layout)[2]
    whole, *samples = (tiny_round(packing, weights, block, turn) for turn in (None, 1, 2, 3))
    assert len({sample.training.loss for sample in samples}) == 3
    assert np.mean([sample.training.loss for sample in samples]) == pytest.approx(whole.training.loss, rel=0.01)
    for sample in samples:
        np.testing.assert_allclose(*(Lesson.from_matrix(each.gradient).curvature for each in (sample, whole)), rtol=0.3)


def test_a_sample_has_as_many_late_rows_of_sessions_as_early_ones():
    offsets = np.arange(0, 20 * 640 + 1, 20, dtype=np.int32)
    session, start, stop = learner._chunks(offsets, np.random.default_rng(0), 0, 2).T
    assert (stop - start).sum() == offsets[-1] / 2
    assert np.mean(start == offsets[session]) == 0.5


def test_a_round_moves_a_narrow_weight_as_it_would_that_of_a_wide_row():
    layout = Layout(3, shared=True)
    block, _, weights = problem(layout)
    narrow = Packing(layout, ROWS % 3 == 0)
    weights = narrow.unpack(narrow.pack(weights))
    found, expected = (
        Lesson.from_matrix(tiny_round(packing, weights, block).gradient)
        for packing in (narrow, Packing.all_wide(layout, len(ROWS)))
    )
    np.testing.assert_allclose(found.change / STEP, narrow.pack(expected.change) / STEP, atol=0.1, rtol=0.02)
    np.testing.assert_allclose(found.curvature, narrow.pack(expected.curvature), rtol=1e-3)


def test_a_round_with_tiny_steps_finds_the_gradient_and_fishers_curvature(monkeypatch):
    monkeypatch.setattr(learner, "_PAUSES", 1)  # so the mean of the weights is the last of them
    layout = Layout(3)
    block, X, weights = problem(layout)
    lesson = Lesson.from_matrix(tiny_round(Packing.all_wide(layout, len(ROWS)), weights, block).gradient)
    plain = weights.astype(float), X, block.clicked, block.row_weights.astype(float), 3
    np.testing.assert_allclose(-lesson.change / STEP, reference.gradient(*plain), atol=0.1)

    def squared_gradient(row, label):
        return reference.gradient(plain[0], X[[row]], np.array([label]), np.ones(1), 3) ** 2

    fisher = sum(
        block.row_weights[row] * (click * squared_gradient(row, True) + (1 - click) * squared_gradient(row, False))
        for row, click in enumerate(reference.probability(plain[0], X, 3))
    )
    np.testing.assert_allclose(lesson.curvature, fisher, rtol=0.01)


def test_two_tallies_give_the_standard_error_of_their_difference_over_sessions():
    random, lengths = np.random.default_rng(0), np.full(2_000, 10)
    features = SessionBlock(SparseRows.empty(2_000), SparseRows.empty(20_000), np.arange(0, 20_001, 10, dtype=np.int32))
    block = LabelledBlock(features, np.ones(20_000, bool), np.ones(20_000, np.float32), validation=True)
    first, second = np.repeat(random.uniform(0.1, 0.9, (2, 2_000)), lengths, axis=1)
    error = np.log(first / second).reshape(-1, 10).sum(axis=1).std() * np.sqrt(2_000)
    better, worse = Tally.of(block, first, first), Tally.of(block, second, second)
    for gain, is_clear in ((0.8 * error, False), (1.25 * error, True)):
        assert replace(better, loss=0.0).beats(replace(worse, loss=gain)) == is_clear
