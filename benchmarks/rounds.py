"""Passes to come within 0.2% of the final validation loss, with and without the first rounds.

Both grow the regions from the same logistic regression. The paper's optimiser alone is given the learnt penalties.
"""

from statistics import geometric_mean

from real_data import Problem, load, real_config
from standard_log import next_day, standard_config

from lsplm_spark.core.optimiser import problem as core
from lsplm_spark.core.optimiser.lbfgs import History
from lsplm_spark.core.optimiser.progress import Iterate, StopReason
from lsplm_spark.core.optimiser.solver import Solver
from lsplm_spark.core.optimiser.start import grown_from
from lsplm_spark.core.settings import Settings

MOST = 150  # iterations


def ratio(name: str, problem: Problem) -> float:
    """Where the optimiser alone never gets there, the ratio is a lower bound."""
    whole, vocabulary = problem.fit().solution, problem.data.selection.vocabulary
    target, linear = 1.002 * whole.chosen.validation_logloss, whole.baseline
    with_rounds = next(each.passes for each in whole.iterations if each.validation_logloss <= target) - linear.passes
    strengths = whole.best.strengths
    alone = core.Problem(core.Passes(problem.objective, vocabulary), whole.layout, Settings())
    start = grown_from(alone.vocabulary, whole.layout, 0, linear.best.rows, linear.best.weights, strengths)
    solver = Solver(alone, Iterate(0, *start, strengths=strengths), History(), rounds=0, is_bold=False)
    losses = [solver.begin().iterate.validation.logloss]
    while min(losses) > target and len(losses) <= MOST and not isinstance(found := solver.advance(), StopReason):
        losses.append(found.iterate.validation.logloss)
    passes = alone.passes.count
    print(f"{name}: to {target:.4f} in {with_rounds} passes; alone, {min(losses):.4f} in {passes}", flush=True)
    return passes / with_rounds


if __name__ == "__main__":
    problems = {name: load(*real_config(name)) for name in ("ranklens", "movielens")}
    problems["standard"] = load(standard_config(), next_day())
    print(f"Geometric mean: {geometric_mean([ratio(name, problem) for name, problem in problems.items()]):.1f}x")
