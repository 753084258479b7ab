"""Passes to come within 0.2% of the final validation loss, with and without the first rounds.

Both grow the regions from the same logistic regression. The paper's optimiser alone is given the learnt penalties.
"""

import contextlib
from dataclasses import replace
from statistics import geometric_mean

from real_data import Problem, load, real_config
from standard_log import next_day, standard_config

from lsplm_spark.core.optimiser import problem as core
from lsplm_spark.core.optimiser.progress import Iterate, Progress
from lsplm_spark.core.optimiser.solver import Solver
from lsplm_spark.core.optimiser.start import grown_from
from lsplm_spark.core.settings import Settings

MOST = 150  # iterations


class Reached(Exception):
    pass


def ratio(name: str, problem: Problem) -> float:
    """Where the optimiser alone never gets there, the ratio is a lower bound."""
    whole, vocabulary = problem.fit().solution, problem.data.selection.vocabulary
    target, linear = 1.002 * whole.chosen.validation_logloss, whole.baseline
    with_rounds = next(each.passes for each in whole.iterations if each.validation_logloss <= target) - linear.passes
    strengths = whole.best.strengths
    start = Iterate(0, *grown_from(vocabulary, whole.layout, 0, linear.best.rows, linear.best.weights), 0.0)
    progress = Progress(*[replace(start, strengths=strengths)] * 2)

    def watch(progress: Progress) -> None:
        if progress.iterations[-1].validation_logloss <= target:
            raise Reached

    with contextlib.suppress(Reached):
        settings = Settings(max_iter=MOST, patience=MOST)
        Solver(core.Problem(problem.objective, vocabulary, whole.layout, settings, progress, watch)).run()
    lowest = min(each.validation_logloss for each in progress.iterations)
    print(f"{name}: to {target:.4f} in {with_rounds} passes; alone, {lowest:.4f} in {progress.passes}", flush=True)
    return progress.passes / with_rounds


if __name__ == "__main__":
    problems = {name: load(*real_config(name)) for name in ("ranklens", "movielens")}
    problems["standard"] = load(standard_config(), next_day())
    print(f"Geometric mean: {geometric_mean([ratio(name, problem) for name, problem in problems.items()]):.1f}x")
