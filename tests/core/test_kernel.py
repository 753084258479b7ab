import numpy as np
import pytest
from scipy import sparse

from lsplm_spark.core.kernel.blocks import LabelledBlock, SessionBlock, SparseRows
from lsplm_spark.core.kernel.gradient import Kernel
from lsplm_spark.core.kernel.online import Lesson, Round
from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Layout, Role
from lsplm_spark.core.optimiser.objective import Query, evaluate_blocks
from lsplm_spark.core.optimiser.penalty import Penalty
from lsplm_spark.core.settings import Settings
from tests import reference

FEATURES = 9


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
    kernel = Kernel(layout, weights)
    gradient = kernel.new_gradient()
    return kernel.evaluate(block, gradient)[0], gradient[:, : layout.width]


@pytest.mark.parametrize("regions", [1, 2, 3, 12, 64])
def test_loss_and_gradient_match_the_plain_formula(regions):
    block, X, weights = problem(Layout(regions))
    loss, gradient = run(Layout(regions), weights, block)
    plain = weights.astype(float), X, block.clicked, block.row_weights.astype(float), regions
    assert loss == pytest.approx(reference.loss(*plain), rel=1e-9)
    np.testing.assert_allclose(gradient, reference.gradient(*plain), atol=1e-8)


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
    np.testing.assert_allclose(run(layout, weights, block)[1], expected, atol=1e-6)
    probability = Kernel(layout, weights).predict(block.features).probability
    np.testing.assert_allclose(probability, reference.probability(weights.astype(float), X, *terms), rtol=1e-9)


@pytest.mark.parametrize("logits", [[100, -100, -100, 100], [100, -100, 100, 100], [-100, -100, -100, -100]])
def test_logits_of_100_give_the_exact_finite_answer(logits):
    block, X, weights = problem(Layout(2))
    weights[:], weights[0] = 0, logits
    loss, gradient = run(Layout(2), weights, block)
    plain = weights.astype(float), X, block.clicked, block.row_weights.astype(float), 2
    assert loss == pytest.approx(reference.loss(*plain))
    np.testing.assert_allclose(gradient, reference.gradient(*plain), atol=1e-7)


def test_gradient_does_not_depend_on_grouping():
    block, X, weights = problem(Layout(3))
    flat = LabelledBlock(SessionBlock.ungrouped(rows_of(X)), block.clicked, block.row_weights)
    for grouped, ungrouped in zip(run(Layout(3), weights, block), run(Layout(3), weights, flat), strict=True):
        np.testing.assert_allclose(grouped, ungrouped, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_working_set_is_the_whole_model_with_zeros_elsewhere(everywhere):
    block, X, weights = problem(Layout(3))
    rows = np.array([0, 2, 5, 9], np.int32)
    whole = np.zeros(weights.shape)
    whole[rows] = weights[rows]
    found = evaluate_blocks([block], Query(Layout(3), rows, weights[rows], everywhere), FEATURES + 1)
    expected = reference.gradient(whole, X, block.clicked, block.row_weights.astype(float), 3)
    expected = expected if everywhere else expected[rows]
    np.testing.assert_allclose(found.dense_gradient(len(expected)), expected, atol=1e-5)


def test_a_round_with_tiny_steps_finds_the_gradient_and_fishers_curvature():
    layout = Layout(3)
    block, X, weights = problem(layout)
    rows, rate = np.arange(FEATURES + 1, dtype=np.int32), 1e-3
    penalty = Penalty.of(Settings(regions=3, l2=0.01), layout, np.minimum(rows, Role.BOTH).astype(np.int8))
    known = np.full(weights.shape, 1e4, np.float32)  # so large that the steps stay as they are
    plan = Round(known, np.full(len(rows), 1e9, np.float32), np.full(len(rows), rate, np.float32), penalty, 0, (0,))
    found = evaluate_blocks([block], Query(layout, rows, weights, round=plan), len(rows))
    lesson, step = Lesson.from_matrix(found.dense_gradient(len(rows))), rate / np.sqrt((0.01 + 0.25) * 1e4)
    plain = weights.astype(float), X, block.clicked, block.row_weights.astype(float), 3
    np.testing.assert_allclose(-lesson.changes / step, reference.gradient(*plain), atol=0.1)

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
    for gain, is_clear in ((0.8 * error, False), (1.25 * error, True)):
        assert Tally.of(block, 0.0, first).beats(Tally.of(block, gain, second)) == is_clear
