"""`max_kept` at a tenth of the features that a model keeps by itself, against L1 logistic regression of that size."""

from real_data import Problem, load, real_config
from standard_log import show


def lasso(problem: Problem, size: int) -> dict[str, float]:
    """The smallest with at least as many features."""
    low, high, found = 1.0, 100.0, {}
    for _ in range(6):
        middle = (low * high) ** 0.5
        trial = problem.median_of(1, regions=1, l1=middle, l21=0)
        low, high, found = (middle, high, trial) if trial["features"] >= size else (low, middle, found)
    return found


if __name__ == "__main__":
    for name in ("ranklens", "movielens"):
        config, test = real_config(name)
        problem = load(config.model_copy(update={"features": config.features.model_copy(update={"bins": 16})}), test)
        budget = int(problem.median_of(1)["features"] // 10)
        show(f"{name}, max_kept = {budget}", problem.median_of(3, max_kept=budget))
        show("  L1 logistic regression", lasso(problem, budget))
