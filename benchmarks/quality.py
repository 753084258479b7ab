"""Test-split quality of default settings beside tuned rivals. Our figures are medians of five seeds."""

import argparse

import pyarrow.parquet as pq
from real_data import Problem, load, real_config
from rivals import Rivals
from standard_log import next_day, show, standard_config

NAMES = "ranklens", "ranklens-rich", "adult", "movielens", "kuairand", "synthetic"
FIXED = {"l1": 0, "l21": 0, "l2": 3}  # the best single L2 on MovieLens-1M's validation rows


def ours(name: str, problem: Problem) -> None:
    found = problem.median_of(1 if name == "synthetic" else 5)
    show(f"{name}, default settings", found)
    if name == "synthetic":
        show("  the true probabilities", problem.quality(pq.read_table(next_day())["truth"].to_numpy()))
        show("  fixed penalties", problem.median_of(1, penalties="fixed"))
    if name == "movielens":
        show("  fixed penalties", problem.median_of(1, **FIXED))
    if name in ("ranklens", "movielens"):
        budget = int(found["features"] // 10)
        show(f"  max_kept = {budget}", problem.median_of(3, max_kept=budget))
        show("  L1 logistic regression, the smallest with as many features", lasso(problem, budget))


def lasso(problem: Problem, size: int) -> dict[str, float]:
    low, high, found = 1.0, 100.0, {}
    for _ in range(6):
        middle = (low * high) ** 0.5
        trial = problem.median_of(1, regions=1, l1=middle, l21=0)
        low, high, found = (middle, high, trial) if trial["features"] >= size else (low, middle, found)
    return found


def theirs(name: str, problem: Problem) -> None:
    if name != "synthetic":  # as a plain matrix it has 200M entries
        rivals = Rivals(problem)
        for rival in (rivals.ridge, rivals.lightgbm, rivals.vowpal_wabbit):
            show(f"{name}, {rival.__name__}", problem.quality(rival()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--side", choices=["ours", "theirs"], help="both by default")
    arguments = parser.parse_args()
    problems = {
        name: load(*((standard_config(), next_day()) if name == "synthetic" else real_config(name)))
        for name in arguments.only
    }
    for part in [globals()[arguments.side]] if arguments.side else (ours, theirs):
        for name, problem in problems.items():
            part(name, problem)
