"""Ordinary shapes of log that can defeat a fit. Each function gives such a log, and a control without the trap."""

from dataclasses import replace

import numpy as np

from tests.shapes import TEST_ROWS, Log, as_lists, as_maps, effect, ids


def additive(random, rows, values=(10, 20, 30, 50, 100)):
    columns = {f"c{place}": ids(random, size, rows + TEST_ROWS) for place, size in enumerate(values)}
    return Log.of(random, columns, sum(effect(random, each, 0.5) for each in columns.values()) - 2)


def tastes(random, rows, users=300, items=200):
    """Users and items have effects of their own, and tastes in two dimensions."""
    user, item = ids(random, users, rows + TEST_ROWS, 0.5), ids(random, items, rows + TEST_ROWS, 0.7)
    liking = sum(effect(random, user, 0.9) * effect(random, item, 0.9) for _ in range(2))
    logits = effect(random, user, 0.4) + effect(random, item, 0.4) + liking - 1.5
    return Log.of(random, {"user": user, "item": item}, logits)


def long_history(random, rows=40_000, half_life=5.0):
    """Of 50 elements. The control has only those that weigh something."""
    history, item = ids(random, 20_000, (rows + TEST_ROWS, 50), 1.0), ids(random, 100, rows + TEST_ROWS)
    weights = 0.5 ** (np.arange(50)[::-1] / half_life)
    logits = effect(random, history, 0.7) @ weights / np.linalg.norm(weights) + effect(random, item, 0.7) - 2
    log = Log.of(random, {"history": as_lists(history), "item": item}, logits, recency={"history": half_life})
    return log, log.with_column("history", as_lists(history[:, weights > 0.04]))


def steep_history(random, rows=40_000):
    """It spans 200 half-lives."""
    return long_history(random, rows, 0.25)


def small_shares(random, rows=40_000):
    keys, item = ids(random, 20_000, (rows + TEST_ROWS, 8), 1.0), ids(random, 100, rows + TEST_ROWS)
    shares = random.dirichlet([0.1] * 8, len(keys))
    logits = (effect(random, keys, 1.0) * shares).sum(axis=1) + effect(random, item, 0.5) - 2
    log = Log.of(random, {"shares": as_maps(keys, shares, shares > 0), "item": item}, logits)
    return log, log.with_column("shares", as_maps(keys, shares, shares > 0.03))


def rare_id(random, rows=120_000, listed=60_000):
    """A telling id with 8 rows a value, beside a list of noise whose values are all more frequent."""
    telling, noise = ids(random, rows // 8, rows + TEST_ROWS), ids(random, listed, (rows + TEST_ROWS, 16))
    log = Log.of(random, {"id": telling, "list": as_lists(noise)}, effect(random, telling, 1.5) - 1)
    return log, replace(log, features={"own": ["id"]})


def sorted_by_label(random, rows=60_000):
    control = tastes(random, rows)
    return replace(control, rows=control.rows.sort_by([("clicked", "descending")])), control


def sorted_with_sessions(random, rows=60_000):
    """Rows that have a session are read in the order in which they are stored."""
    control = replace(tastes(random, rows).with_column("view", np.arange(rows + TEST_ROWS)), data={"session": "view"})
    return replace(control, rows=control.rows.sort_by([("clicked", "descending")])), control


def few_distinct_rows(random, rows=200_000):
    """120 of them. In the control each row is a session, so equal rows are never brought together."""
    a, b, c = (ids(random, size, rows + TEST_ROWS, 0.5) for size in (4, 5, 6))
    logits = effect(random, a, 0.3) + effect(random, 5 * a + b, 0.6) + effect(random, 6 * b + c, 0.6) - 2
    log = Log.of(random, {"a": a, "b": b, "c": c}, logits)
    return log, replace(log.with_column("view", np.arange(len(a))), data={"session": "view"})


def few_counted_rows(random, rows=200_000):
    log, control = few_distinct_rows(random, rows)
    counts = log.rows.group_by(["a", "b", "c"], use_threads=False).aggregate([("clicked", "sum"), ([], "count_all")])
    counts = counts.rename_columns(["a", "b", "c", "clicked", "shown"])
    return replace(log, rows=counts, data={"impressions": "shown"}), control


def noise_columns(random, rows=20_000, count=295, truth=additive):
    log = control = truth(random, rows)
    names = [f"noise{place}" for place in range(count)]
    for name in names:
        log = log.with_column(name, ids(random, random.choice([10, 20, 30, 50, 100]), rows + TEST_ROWS))
    return replace(log, features={"own": control.features["own"] + names}), control


def noise_beside_tastes(random, rows=60_000):
    return noise_columns(random, rows, 50, tastes)


def heavy_weights(random, rows=200_000):
    """Log-normal, with a spread of 2. The control has unweighted rows, as few as the weighted ones are worth."""
    plain, weights = additive(random, rows), random.lognormal(0, 2, rows + TEST_ROWS)
    worth = int(weights[:rows].sum() ** 2 / (weights[:rows] ** 2).sum())
    return replace(plain.with_column("w", weights), data={"weight": "w"}), replace(plain, rows=plain.rows[:worth])


def parity(random, rows=60_000, values=200, others=0):
    """Neither of two ids tells anything by itself. The control is given the parity of each."""
    a, b = ids(random, values, (2, rows + TEST_ROWS))
    columns = {f"c{place}": ids(random, 30, len(a)) for place in range(others)}
    logits = sum(effect(random, each, 0.3) for each in columns.values()) + np.where((a + b) % 2, 1.0, -1.0) - 1
    log = Log.of(random, columns | {"a": a, "b": b}, logits)
    return log, log.with_column("a", a % 2).with_column("b", b % 2)


def parity_among_others(random, rows=60_000):
    return parity(random, rows, 100, others=5)


def few_validation_rows(random, rows=60_000):
    whole = tastes(random, rows + 30)
    control = replace(whole, rows=whole.rows[:rows])
    return replace(control, validation=whole.rows[rows:]), control


def many_partitions(random, rows=330_000):
    control = replace(tastes(random, rows, rows // 100, rows // 300), partitions=2)
    return replace(control, partitions=32), control


def many_regions(random, rows=60_000):
    """An app log, in which each person keeps returning to a few apps."""
    users, apps = rows // 100, 200
    user = ids(random, users, rows + TEST_ROWS, 0.5)
    habits, is_habit = ids(random, apps, (users, 3), 1.0), random.random(len(user)) < 0.3
    app = np.where(is_habit, habits[user, random.integers(3, size=len(user))], ids(random, apps, len(user)))
    columns = {"user": user, "app": app, "hour": ids(random, 24, len(user))}
    control = Log.of(random, columns, np.where((habits[user] == app[:, None]).any(axis=1), 2.0, -4.0))
    return replace(control, model={"regions": 24}), control


TRAPS = [
    long_history,
    steep_history,
    small_shares,
    rare_id,
    sorted_by_label,
    sorted_with_sessions,
    few_distinct_rows,
    few_counted_rows,
    noise_columns,
    noise_beside_tastes,
    heavy_weights,
    parity,
    parity_among_others,
    few_validation_rows,
    many_partitions,
    many_regions,
]
