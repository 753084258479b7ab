"""Which of the promotion check's rules apply to a run."""

from dataclasses import dataclass, replace

from lsplm_spark.metrics.drift import changes, days_after
from lsplm_spark.metrics.score_check import IMPRESSIONS, judge_columns
from lsplm_spark.metrics.validation_result import FINAL, FORECAST, LIVE, Part, Testimony, ValidationResult
from lsplm_spark.metrics.verdict import Verdict
from lsplm_spark.model.days import UNDATED
from lsplm_spark.model.record import Metrics
from lsplm_spark.workflows.checks import candidate as rules
from lsplm_spark.workflows.checks.newest_rows import Expectation, doubts
from lsplm_spark.workflows.checks.window import usual_days
from lsplm_spark.workflows.parts.live import Live, is_newer
from lsplm_spark.workflows.parts.run import Run
from lsplm_spark.workflows.publish.history import accepted_days

_NO_FEATURES = "it keeps no feature, so it does not beat a constant prediction"


@dataclass(frozen=True)
class Grounds:
    window: Verdict
    found: ValidationResult
    published: str  # FINAL, or FORECAST where the finish did harm
    is_held_out: bool  # whether the model that `found.expected` is of was not trained on those rows
    has_features: bool


def model_to_publish(found: ValidationResult) -> str:
    final, forecast = found.of(FINAL, Part.CHECK), found.of(FORECAST, Part.CHECK)
    return FORECAST if final and forecast and rules.is_spoilt_by_its_finish(final, forecast) else FINAL


def judge(run: Run, grounds: Grounds) -> Verdict:
    version, live, data = run.live_version, run.live, run.split.data
    if version is None:
        return grounds.window + _as_the_first(run, grounds)
    if is_newer(run.store, version, run.split.last_day):
        return Verdict(["the live model was trained on later days"])
    if live is None:
        return Verdict([f"the live version {version} is damaged, so nothing could be compared"])
    if not live.has_label_of(data):
        labels = f"the live model predicts {live.data.outcome}, and this one {data.outcome}"
        return Verdict([f"{labels} (give each label its own output.models)"])
    verdict = grounds.window
    if testimony := grounds.found.testimony:
        verdict += _by_the_witness(run, live, testimony)
    return verdict + Verdict(_by_itself(run, live, grounds) + _against(run, live, grounds))


def deciding_figures(grounds: Grounds) -> dict[str, Metrics]:
    """On the check's rows. Where there is a "finished" model, the "candidate" is that model before its finish."""
    found = grounds.found
    part = Part.SHARED if found.of(LIVE, Part.SHARED) else Part.CHECK
    models = {"candidate": grounds.published}
    if part is Part.SHARED:
        is_finished = grounds.published == FINAL and found.of(FORECAST, part)
        models = ({"candidate": FORECAST, "finished": FINAL} if is_finished else models) | {"live": LIVE}
    return {key: each.ranking.metrics() for key, model in models.items() if (each := found.of(model, part))}


def _as_the_first(run: Run, grounds: Grounds) -> Verdict:
    expected, limits = grounds.found.expected, run.config.gate
    if not grounds.has_features:
        return Verdict([_NO_FEATURES])
    if not (grounds.is_held_out and expected.has_both_classes):
        return Verdict()
    refusals = rules.shown_useless(expected, limits)
    if not rules.too_few(expected.ranking, limits):
        refusals += rules.too_good(expected.auc, None, limits)
    if refusals:
        return Verdict(refusals)
    weaknesses = rules.no_better_than_a_constant(expected) + rules.ranks_poorly(expected, limits)
    order = expected.ordering
    if order.matters and order.lead + 2 * order.lead_error < 0.01:
        weaknesses.append("it orders a session's rows no better than chance")
    return Verdict([], [f"The store's first model goes live although {reason}." for reason in weaknesses])


def _by_the_witness(run: Run, live: Live, testimony: Testimony) -> Verdict:
    record, day, limits = live.run, run.split.last_day, run.config.gate
    accepted = usual_days(accepted_days(run), day or UNDATED, limits)
    gains = [each.gain for each in accepted if each.gain is not None]
    if not gains and (gain := record.recorded_gain) is not None:
        is_flattering = bool(record.last_day and not record.unseen_next_day)  # measured on a day that was trained on
        gains = [gain / 2 if is_flattering else gain]
    usual = Expectation(
        gains=gains,
        ratios=[record.click_rate / each.click_rate for each in accepted if each.click_rate and record.click_rate],
        reliance={column.name: record.reliance.get(column.name, 0.0) for column in live.model.encoder.inputs},
        age=days_after(record, day),
    )
    verdict = Verdict(doubts(testimony.performance, testimony.importance, usual, limits))
    if live.seen is None:  # then every value without a weight counts as unseen
        record = replace(record, unseen={}, unseen_next_day={})
    if not limits.allow_empty_columns:
        verdict += judge_columns(live.model.encoder, record, day, testimony.values, IMPRESSIONS)
    return verdict + Verdict([], list(changes(record, day, testimony.health, "the live model")))


def _by_itself(run: Run, live: Live, grounds: Grounds) -> list[str]:
    """A floor that the live model is below as well does not count, or a person would have to promote every night."""
    found, limits = grounds.found, run.config.gate
    if not grounds.has_features:
        return [_NO_FEATURES]
    checked = found.of(grounds.published, Part.CHECK)
    reasons = rules.too_few(checked.ranking, limits) if checked else []
    if not checked and not found.expected.has_both_classes:
        return []
    if not checked and rules.too_few(found.ranking, limits):  # with `holdout = 0`, only what so few rows can show
        return rules.worse_than_a_constant(found.expected)
    candidate = checked or found.expected
    theirs = found.of(LIVE, Part.ALL)
    is_live_no_better = bool(checked and theirs and theirs.gain <= 0)
    if found.expected.gain <= 0 and not is_live_no_better:  # the check's rows alone are few, and could fail by chance
        reasons += rules.no_better_than_a_constant(candidate)
    recorded_auc = live.run.validation.auc
    if checked and ("min_auc" in limits.model_fields_set or (recorded_auc or 1) >= limits.min_auc):
        reasons += rules.ranks_poorly(candidate, limits)
    live_auc = recorded_auc or (theirs.auc if theirs else None)
    if grounds.is_held_out and live_auc:
        reasons += rules.too_good(candidate.auc, live_auc, limits)
    return reasons


def _against(run: Run, live: Live, grounds: Grounds) -> list[str]:
    """On rows that are new to both if there are any, and otherwise by each one's gain over a constant."""
    found = grounds.found
    limits = run.config.gate
    compared = []
    forecast, theirs = found.of(FORECAST, Part.ALL), found.of(LIVE, Part.ALL)
    if forecast and theirs and live.unseen_below(run.split) == 1:
        # On equal terms, since having been trained on the newest day would hide a weaker model.
        allowance = 0.5 / max(len(run.split.days), 1)
        compared.append(rules.worse_on_the_same_rows(forecast, theirs, limits, allowance))
    ours = found.of(grounds.published, Part.SHARED)
    shared = found.of(LIVE, Part.SHARED)
    if ours and shared:
        compared.append(rules.worse_on_the_same_rows(ours, shared, limits))
    if compared:
        return next(filter(None, compared), [])
    if not (grounds.is_held_out and found.expected.has_both_classes):
        return []
    if (gain := live.run.recorded_gain) is not None:
        return rules.worse_than_the_record(found.expected, gain, live.run.validation, limits)
    if not run.split.rows.validation:
        return []
    if theirs:  # it may have seen these rows, so a candidate that matches it even here is as good
        return rules.worse_on_the_same_rows(found.expected, theirs, limits)
    return ["the live model cannot score these rows and has no figures on record, so nothing could be compared"]
