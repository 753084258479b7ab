"""The model written plainly, in dense float64 NumPy, with no code from the package."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp, softmax


def logits(weights, X, regions, shared):
    every = X @ weights[1:] + weights[0]
    return (
        every[:, :regions],
        every[:, regions : 2 * regions] + (every[:, [2 * regions]] if shared else 0),
        every[:, -1],
    )


def probability(weights, X, regions, shared=False, position=False):
    a, z, seen = logits(weights, X, regions, shared)
    return (softmax(a, axis=1) * expit(z)).sum(axis=1) * (expit(seen) if position else 1)


def loss(weights, X, y, row_weights, regions, shared=False, position=False):
    if position:
        p = probability(weights, X, regions, shared, position)
        return -row_weights @ np.log(np.where(y, p, 1 - p))
    a, z, _ = logits(weights, X, regions, shared)
    return row_weights @ (logsumexp(a, axis=1) - logsumexp(a + log_expit((2 * y[:, None] - 1) * z), axis=1))


def gradient(weights, X, y, row_weights, regions):
    a, z, _ = logits(weights, X, regions, False)
    posterior = softmax(a + log_expit((2 * y[:, None] - 1) * z), axis=1)
    by_logit = row_weights[:, None] * np.hstack([softmax(a, axis=1) - posterior, posterior * (expit(z) - y[:, None])])
    return np.vstack([by_logit.sum(axis=0), X.T @ by_logit])


def worst_violation(weights, slope, l1, l21, l2):
    """How far the features' weights are from the optimality conditions, given the loss's gradient."""
    worst = 0.0
    for row, g in zip(weights[1:], slope[1:] + l2 * weights[1:], strict=True):
        if row.any():
            g = g + l21 * row / np.linalg.norm(row)
            worst = max(worst, np.where(row != 0, np.abs(g + l1 * np.sign(row)), np.abs(g) - l1).max())
        else:
            excess = np.maximum(np.abs(g) - l1, 0)
            worst = max(worst, excess.max() * (1 - l21 / max(np.linalg.norm(excess), 1e-30)))
    return worst
