"""How well each session's rows are ordered. Rows with equal scores count as in random order."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln


def ndcg_and_mrr(session: NDArray[np.int64], scores: NDArray[np.float64], clicked: NDArray[np.bool_]) -> NDArray:
    """The number of sessions with a click, and the sums of their NDCG and of their first click's reciprocal rank."""
    if not clicked.any():
        return np.zeros(3)
    order = np.lexsort((-scores, session))
    session, scores, clicked = session[order], scores[order], clicked[order]
    opens = np.insert(session[1:] != session[:-1], 0, True)
    opens_tie = opens | np.insert(scores[1:] != scores[:-1], 0, True)
    session = np.cumsum(opens) - 1
    tie = np.cumsum(opens_tie) - 1
    place = np.arange(len(order))
    start, tie_start = np.flatnonzero(opens)[session], np.flatnonzero(opens_tie)[tie]
    rank = place - start + 1
    size = np.bincount(tie)[tie]
    hits = np.bincount(tie, clicked)[tie]
    clicks = np.bincount(session, clicked)
    discount = 1 / np.log2(rank + 1)
    gain, ideal = (np.bincount(session, discount * each) for each in (hits / size, rank <= clicks[session]))
    # In the first tie that has a click, the chance that a row is the first one.
    before = np.insert(np.cumsum(clicked), 0, 0)
    after = size - 1 - (place - tie_start)
    may = (before[tie_start] == before[start]) & (hits > 0) & (after >= hits - 1)
    chance = np.exp(_log_choose(after[may], hits[may] - 1) - _log_choose(size[may], hits[may]))
    return np.array(
        [np.count_nonzero(clicks), (gain[clicks > 0] / ideal[clicks > 0]).sum(), (chance / rank[may]).sum()]
    )


def _log_choose(n: NDArray, k: NDArray) -> NDArray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
