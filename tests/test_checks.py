"""The promotion check's rules, as functions of tonight's figures and the usual ones."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import chi2_contingency

from lsplm_spark.config.file import Promotion
from lsplm_spark.metrics.folds import FOLDS, standard_error
from lsplm_spark.metrics.performance import Ordering, Performance
from lsplm_spark.model.days import ColumnDay, Day
from lsplm_spark.model.record import Validation
from lsplm_spark.workflows.checks import candidate as rules
from lsplm_spark.workflows.checks.newest_rows import Expectation, doubts
from lsplm_spark.workflows.checks.window import Fault, unusual_days

LIMITS = Promotion()
TAB = ColumnDay(missing=0.0, commonest=0.75, signal=0.5, noise=0.004, certain=0.0)


def day(rate=0.4, rows=15_000, impressions=None, **tab):
    return Day(rows, rate, impressions or rows, rows, {"tab": replace(TAB, **tab)})


def faults(window, accepted):
    """Days are named by their place in the month."""
    window, accepted = ({f"2026-12-{name}": each for name, each in days.items()} for days in (window, accepted))
    return [(finding.day[-2:], finding.fault) for finding in unusual_days(window, accepted, LIMITS)]


WEEK = {f"0{number}": day() for number in range(1, 8)}


@pytest.mark.parametrize(
    ("odd", "fault"),
    [
        (day(rate=0.26), Fault.CLICK_RATE),
        (day(rate=0.8), Fault.CLICK_RATE),
        (day(impressions=150), Fault.VOLUME),
        (day(missing=1.0, commonest=0.0, signal=0.0), Fault.EMPTY),
        (day(missing=0.3), Fault.MISSING),
        (day(commonest=1.0, signal=0.0), Fault.NARROW),
        (day(signal=0.001), Fault.SCRAMBLED),
        (day(certain=0.7), Fault.LEAK),
        (day(rate=0.35, rows=9000, missing=0.05, commonest=0.82, signal=0.3), None),
    ],
)
@pytest.mark.parametrize("when", ["02", "08"])
def test_a_damaged_day_is_found_wherever_it_lies_in_the_window(odd, fault, when):
    expected = [(when, fault)] if fault else []
    assert faults(WEEK | {when: odd}, WEEK) == faults(WEEK | {when: odd}, {}) == expected


def test_two_damaged_days_do_not_vouch_for_each_other_until_one_is_accepted():
    window = WEEK | {"08": day(rate=0.26), "09": day(rate=0.26)}
    assert faults(window, WEEK) == [("08", Fault.CLICK_RATE), ("09", Fault.CLICK_RATE)]
    assert faults(window, WEEK | {"08": window["08"]}) == []


def test_one_odd_day_that_was_let_through_excuses_only_its_weekday():
    accepted = WEEK | {"03": day(rate=0.26)}
    assert faults({"08": day(rate=0.26)}, accepted) == [("08", Fault.CLICK_RATE)]
    assert faults({"10": day(rate=0.26)}, accepted) == []
    assert faults({"08": day(rate=0.26)}, accepted | {"04": day(rate=0.26)}) == []


def test_volumes_are_in_impressions_although_some_stored_days_know_only_their_rows():
    accepted = WEEK | {"01": Day(15_000, 0.4)}
    assert faults({"08": day(impressions=150)}, accepted) == [("08", Fault.VOLUME)]


@pytest.mark.parametrize(
    ("single", "times", "is_repeated"), [(0.0, 2, True), (0.0, 10, True), (0.6, 1.4, True), (0.75, 5, False)]
)
def test_repeated_rows_are_told_from_more_traffic(single, times, is_repeated):
    week = {name: replace(each, single=0.95) for name, each in WEEK.items()}
    busy = replace(week["01"], rows=int(times * week["01"].rows), single=single)
    assert faults(week | {"08": busy}, week) == [("08", Fault.REPEATED)] * is_repeated
    assert faults(week | {"03": busy}, week) == [("03", Fault.REPEATED)] * is_repeated
    assert faults(week | {"08": busy, "09": busy}, week | {"08": busy}) == []


def test_a_difference_that_chance_explains_is_no_finding():
    small = {name: day(rate=0.1, rows=100) for name in WEEK}
    assert faults(small | {"08": day(rate=0.05, rows=100, noise=0.5, signal=0.0)}, small) == []


def test_a_columns_signal_is_pearsons_statistic_beyond_what_chance_gives():
    values = np.array([[500, 20], [300, 60], [200, 40], [0, 0]])
    statistic, _, freedom, _ = chi2_contingency(values[:3], correction=False)
    found = ColumnDay.of(values, values.sum(axis=0), 120 / 1120)
    assert found.signal == pytest.approx((statistic - freedom) * (1 / 1000 + 1 / 120), rel=1e-3)
    assert (found.commonest, found.missing, found.certain) == (0.5, 0, 0)


def test_the_standard_error_over_folds_is_that_of_a_mean():
    values = np.random.default_rng(0).normal(size=FOLDS)
    assert standard_error(np.ones(FOLDS), values) == pytest.approx(values.std(ddof=1) / FOLDS**0.5)


def performance(sessions=5000, page=1.0, item=1.0, shift=0.0, noise=0.0, seed=0):
    """The truth has a part for the page and one for the item, of which a model knows some share."""
    random, session = np.random.default_rng(seed), np.repeat(np.arange(sessions), 5)
    parts, draws = (random.normal(size=sessions)[session], random.normal(size=len(session))), random.random(sessions)
    clicked = random.random(len(session)) < expit(parts[0] + 0.3 * parts[1] - 2)
    errors = np.random.default_rng([seed, int(1000 * noise)]).normal(0, noise, len(session))
    scores = expit(page * parts[0] + item * 0.3 * parts[1] - 2 + shift + errors)
    found = Performance.of(scores, clicked, np.ones(len(session)), draws[session])
    return replace(found, ordering=Ordering.of(session, scores, clicked, draws[session]))


@pytest.mark.parametrize("sessions", [300, 5000])
def test_equally_good_models_are_seldom_told_apart_on_few_rows_or_many(sessions):
    pairs = [[performance(sessions, noise=noise, seed=seed) for noise in (0.1, 0.101)] for seed in range(20)]
    assert sum(bool(rules.worse_on_the_same_rows(*pair, LIMITS)) for pair in pairs) <= 1


def test_more_rows_show_a_smaller_loss_and_a_named_margin_stands():
    def reasons(sessions, limits=LIMITS, allowance=0):
        found = rules.worse_on_the_same_rows(performance(sessions, noise=0.2), performance(sessions), limits, allowance)
        return [reason for reason in found if "log loss" in reason]

    assert not reasons(200)
    assert reasons(20_000)
    assert not reasons(20_000, Promotion(logloss_margin=0.01))
    assert not reasons(20_000, allowance=0.1)


def test_a_clear_fall_within_sessions_is_refused_whatever_the_other_margins():
    limits, live = Promotion(logloss_margin=1, auc_margin=1), performance()
    flat = performance(item=0)
    assert flat.ordering.lead == pytest.approx(0, abs=1e-12)
    assert ["NDCG" in reason for reason in rules.worse_on_the_same_rows(flat, live, limits)] == [True]
    assert "NDCG" in rules.worse_than_the_record(flat, 0.0, live.figures(None), LIMITS)[0]


def test_calibration_may_be_further_from_one_than_the_live_models_by_the_margin():
    def reasons(shift):
        return rules.worse_on_the_same_rows(performance(shift=shift), performance(), Promotion(logloss_margin=1))

    assert not reasons(0.05)
    assert "predicted to observed" in reasons(0.3)[0]


def test_without_shared_rows_each_models_gain_over_a_constant_decides():
    recorded = performance(seed=1).gain
    assert not rules.worse_than_the_record(performance(), recorded, Validation(), LIMITS)
    assert rules.worse_than_the_record(performance(page=0.3), recorded, Validation(), LIMITS)


def test_a_finish_is_spoilt_only_by_more_than_chance():
    assert rules.is_spoilt_by_its_finish(performance(noise=0.3), performance())
    assert not rules.is_spoilt_by_its_finish(performance(), performance(noise=0.3))
    pairs = [[performance(300, noise=noise, seed=seed) for noise in (0.1, 0.101)] for seed in range(40)]
    assert sum(rules.is_spoilt_by_its_finish(*pair) for pair in pairs) <= 10  # a sixth lie above one standard error


@pytest.mark.parametrize(
    ("auc", "before", "is_refused"),
    [(0.995, None, True), (0.95, None, False), (0.96, 0.75, True), (0.85, 0.75, False), (0.999, 0.99, False)],
)
def test_a_leap_to_a_near_perfect_ranking_is_refused_unless_allowed(auc, before, is_refused):
    assert bool(rules.too_good(auc, before, LIMITS)) == is_refused
    assert not rules.too_good(auc, before, Promotion(max_gain=1))


def test_a_verdict_needs_rows_of_both_kinds():
    assert not rules.too_few(performance(100).ranking, LIMITS)
    assert rules.too_few(performance(15).ranking, LIMITS)
    assert rules.too_few(performance(100).ranking, Promotion(min_rows=1000))


def test_a_first_model_is_useless_only_where_the_rows_show_it():
    assert not rules.shown_useless(performance(), LIMITS)
    assert not rules.shown_useless(performance(8, page=0, item=0, noise=0.01), LIMITS)
    assert rules.shown_useless(performance(page=0, item=0, noise=0.01), LIMITS)


def test_the_witness_doubts_rows_on_which_the_live_model_falls_and_names_the_column():
    good = performance()
    usual = Expectation([good.gain] * 3, [1.0], {"page": 0.8, "item": 0.1}, age=1)
    lead = good.gain * good.ranking.constant_loss
    assert not doubts(performance(seed=1), {"page": 0.8 * lead, "item": 0.1 * lead}, usual, LIMITS)
    (fallen,) = doubts(performance(page=-0.3), {"page": -0.4 * lead, "item": 0.1 * lead}, usual, LIMITS)
    assert '"page"' in fallen
    assert '"item"' not in fallen


def test_the_witness_allows_for_the_click_rates_that_were_accepted():
    high, sound = performance(shift=0.5), {"page": 1.0}
    assert "times the observed clicks" in doubts(high, sound, Expectation([], [1.0], {}, 1), LIMITS)[0]
    assert not doubts(high, sound, Expectation([], [1.0, 1.5], {}, 1), LIMITS)
