"""One RankLens user with 200 candidates, from raw values. Usage: serving.py MODEL"""

import sys
import time
from collections.abc import Callable

import numpy as np
import pyarrow.parquet as pq
from real_data import DATA
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression

from lsplm_spark import Scorer

COMMON = ["user_id", "pages_before", "liked_items", "liked_genres", "liked_tags"]
NUMBERS = ["popularity", "vote_avg", "vote_cnt", "budget", "runtime", "release_year"]


def tokens(row: dict) -> list[str]:
    found = []
    for name, value in row.items():
        if isinstance(value, list):
            found += [f"{name}={element}" for element in value]
        else:
            found.append(f"{name}={value:.1e}" if name in NUMBERS and value is not None else f"{name}={value}")
    return found


def main(scorer: Scorer, typical_of: Callable[[np.ndarray], float], title: str) -> None:
    table = pq.read_table(DATA / "ranklens/test.parquet")
    rows = table.select(scorer.columns).to_pylist()
    sizes = np.array([len(tokens({name: row[name] for name in COMMON})) for row in rows])
    typical = rows[np.abs(sizes - typical_of(sizes)).argmin()]
    user = {name: typical[name] for name in COMMON}
    candidates = [{name: value for name, value in row.items() if name not in COMMON} for row in rows[:200]]
    whole = [user | candidate for candidate in candidates]
    hasher = FeatureHasher(2**18, input_type="string")
    linear = LogisticRegression(max_iter=20, tol=1).fit(
        hasher.transform(map(tokens, rows[:2000])), table["clicked"][:2000]
    )
    ways: dict[str, Callable[[], object]] = {
        "score_session": lambda: scorer.score_session(user, candidates),
        "score": lambda: scorer.score(whole),
        "scikit-learn": lambda: linear.predict_proba(hasher.transform(map(tokens, whole))),
    }
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(5):  # in turns, so that a slow spell hits all alike
        for name, way in ways.items():
            for _ in range(100):
                began = time.perf_counter()
                way()
                seconds[name].append(time.perf_counter() - began)
    print(f"A user with {len(tokens(user))} features ({title})")
    for name, times in seconds.items():
        median, slowest = np.percentile(times, [50, 99]) * 1000
        ratio = np.median(times) / np.median(seconds["score_session"])
        print(f"{name}: median {median:.2f} ms, 99th percentile {slowest:.2f} ms, {ratio:.1f}x")


if __name__ == "__main__":
    main(Scorer.load(sys.argv[1]), np.mean, "the mean")
    main(Scorer.load(sys.argv[1]), lambda sizes: np.percentile(sizes, 90), "the 90th percentile")
