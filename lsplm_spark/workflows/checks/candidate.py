"""Whether a candidate is good by itself, and as good as the live model."""

import math

from lsplm_spark.config.file import Promotion
from lsplm_spark.metrics.folds import standard_error
from lsplm_spark.metrics.performance import Ordering, Performance
from lsplm_spark.metrics.ranking import Ranking
from lsplm_spark.model.record import Validation
from lsplm_spark.workflows.checks import CHANCE

_PERFECT, _NEAR_PERFECT, _NOTABLE, _DECENT = 0.99, 0.9, 0.02, 0.65  # in AUC
_AMPLE_CLICKS, _WIDEST = 600, 2.0  # with that many, the default margins are about three standard errors
_MOST_LOSS = 0.02  # however few the rows, the share by which the log loss may be higher
_ORDER_FALL = 0.15  # of the live model's lead over a random order
_UNPAIRED_FALL = 0.5  # of the live model's recorded lead, however few the rows


def too_few(rows: Ranking, limits: Promotion) -> list[str]:
    if rows.rows >= limits.min_rows and 10 * min(rows.clicked_rows, rows.rows - rows.clicked_rows) >= limits.min_rows:
        return []
    return [
        f"the check has {rows.rows:,} rows, {rows.clicked_rows:,} of them clicked, which is too few for a verdict "
        "(raise data.holdout, enlarge any data.validation, or lower gate.min_rows)"
    ]


def no_better_than_a_constant(candidate: Performance) -> list[str]:
    if candidate.gain > 0:
        return []
    constant = candidate.ranking.constant_loss
    return [f"its log loss, {candidate.logloss:.4f}, does not beat a constant prediction's {constant:.4f}"]


def worse_than_a_constant(candidate: Performance) -> list[str]:
    """By more than chance."""
    return no_better_than_a_constant(candidate) if candidate.gain + CHANCE * candidate.gain_error < 0 else []


def ranks_poorly(candidate: Performance, limits: Promotion) -> list[str]:
    if candidate.auc >= limits.min_auc:
        return []
    return [f"its AUC, {candidate.auc:.4f}, is below gate.min_auc ({limits.min_auc})"]


def shown_useless(candidate: Performance, limits: Promotion) -> list[str]:
    """A store's first model has the benefit of the doubt, so the rows must rule out that it is any good."""
    reasons = worse_than_a_constant(candidate)
    if candidate.auc + 2 * candidate.auc_error < max(_DECENT, limits.min_auc):
        reasons += ranks_poorly(candidate, limits)
    return reasons


def too_good(auc: float, before: float | None, limits: Promotion) -> list[str]:
    """Most of the way to a perfect ranking in one night means that a column gives the label away."""
    if before is None:
        is_perfect = auc > _PERFECT and limits.max_gain < 1
        return [f"its AUC is {auc:.4f}, so a column may give the label away (gate.max_gain)"] if is_perfect else []
    if auc < _NEAR_PERFECT or auc - before <= max(limits.max_gain * (1 - before), _NOTABLE):
        return []
    return [f"its AUC leapt from {before:.4f} to {auc:.4f}, so a column may give the label away (gate.max_gain)"]


def is_spoilt_by_its_finish(final: Performance, forecast: Performance) -> bool:
    """The newest day is worth having, so a loss within one standard error is put down to chance."""
    return final.logloss - forecast.logloss > standard_error(final.weights, final.losses - forecast.losses)


def worse_on_the_same_rows(
    candidate: Performance, live: Performance, limits: Promotion, allowance: float = 0
) -> list[str]:
    """A candidate that was trained on fewer days may lack the share `allowance` of the live model's lead over chance.

    Its level then follows other days than the live model's, so its calibration is not compared.
    """
    widening = _widening(live.ranking)
    loss_error = standard_error(live.weights, candidate.losses - live.losses) / live.logloss
    by_chance = min(max(limits.logloss_margin, CHANCE * loss_error), _MOST_LOSS)
    loss_margin = _named(limits, "logloss_margin", by_chance)
    auc_margin = _named(limits, "auc_margin", widening * limits.auc_margin)
    calibration_margin = _named(limits, "calibration_margin", widening * limits.calibration_margin)
    loss_lead = max(live.gain, 0) * live.ranking.constant_loss
    worse = []
    if candidate.logloss > live.logloss * (1 + loss_margin) + allowance * loss_lead:
        worse.append(("log loss", candidate.logloss, live.logloss))
    if candidate.auc < live.auc - auc_margin - allowance * max(live.auc - 0.5, 0):
        worse.append(("AUC", candidate.auc, live.auc))
    if not allowance and abs(candidate.calibration - 1) > abs(live.calibration - 1) + calibration_margin:
        worse.append(("ratio of predicted to observed clicks", candidate.calibration, live.calibration))
    ours, theirs = candidate.ordering, live.ordering
    if _orders_worse(ours, theirs, allowance):
        worse.append(("NDCG within sessions", ours.mean(ours.ndcg), theirs.mean(theirs.ndcg)))
    return [f"its {name}, {new:.4f}, is worse than the live model's {old:.4f}" for name, new, old in worse]


def worse_than_the_record(candidate: Performance, gain: float, record: Validation, limits: Promotion) -> list[str]:
    """With no rows that are new to both, each model's lead over chance stands for it. Both leads have an error."""
    reasons = []
    order = candidate.ordering
    by_chance = min(CHANCE * math.sqrt(2) * candidate.gain_error, _UNPAIRED_FALL * abs(gain))
    if candidate.gain < gain - max(limits.logloss_margin, by_chance):
        reasons.append(
            f"it saves {candidate.gain:.1%} of a constant prediction's log loss, which is worse than the live model's "
            f"{gain:.1%} when it was trained"
        )
    if order.matters and record.ndcg and record.random_ndcg:
        lead = record.ndcg - record.random_ndcg
        if order.lead < lead - max(_UNPAIRED_FALL * lead, CHANCE * math.sqrt(2) * order.lead_error):
            reasons.append(f"its NDCG leads a random order's by {order.lead:.4f}, and the live model's by {lead:.4f}")
    return reasons


def _orders_worse(candidate: Ordering, live: Ordering, allowance: float) -> bool:
    gaps = live.ndcg - candidate.ndcg
    margin = max(_ORDER_FALL * live.lead, CHANCE * standard_error(live.sessions, gaps))
    return live.lead > 0 and live.mean(gaps) > margin + allowance * live.lead


def _widening(rows: Ranking) -> float:
    """Two equally good models differ more on few rows."""
    clicks = min(rows.clicked_rows, rows.rows - rows.clicked_rows)
    return min(math.sqrt(max(_AMPLE_CLICKS / clicks, 1)), _WIDEST)


def _named(limits: Promotion, key: str, default: float) -> float:
    """A margin that the user has named stands as it is."""
    return getattr(limits, key) if key in limits.model_fields_set else default
