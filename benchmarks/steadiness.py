"""Test log loss of the default fit by the number of partitions asked for, and by regions, with paired seeds."""

import sys

from real_data import load, real_config
from standard_log import next_day, standard_config

SEEDS = {"movielens": 3, "standard": 1}
REGIONS = 4, 12, 24, 48


def partitions() -> None:
    for name, seeds in SEEDS.items():
        config, test = (standard_config(), next_day()) if name == "standard" else real_config(name)
        for count in (2, 64):
            training = config.training.model_copy(update={"partitions": count})
            problem = load(config.model_copy(update={"training": training}), test)
            loss = problem.median_of(seeds)["log loss"]
            print(f"{name}, {count} partitions asked for and {len(problem.partitions)} used: {loss:.5f}", flush=True)


def regions() -> None:
    for name in ("ranklens", "adult", "movielens", "kuairand"):
        problem = load(*real_config(name))
        losses = (f"{count} regions {problem.median_of(1, regions=count)['log loss']:.5f}" for count in REGIONS)
        print(f"{name}: {', '.join(losses)}", flush=True)


if __name__ == "__main__":
    experiments = {each.__name__: each for each in (partitions, regions)}
    for chosen in sys.argv[1:] or experiments:
        experiments[chosen]()
