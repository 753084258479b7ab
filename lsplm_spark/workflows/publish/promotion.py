"""The promotion check: reasons to keep a candidate from going live."""

import math
from statistics import median

from lsplm_spark.model.assessment import Ranking
from lsplm_spark.model.training import Volume
from lsplm_spark.workflows.parts.config import Promotion

_CHANCE = 3.0  # standard errors
_NEAR_PERFECT, _NOTABLE = 0.9, 0.02  # in AUC
_AMPLE_CLICKS, _WIDEST = 600, 2.0  # with that many, the default margins are about three standard errors


def below_the_floor(candidate: Ranking, limits: Promotion) -> list[str]:
    """Spoilt labels make any two models look alike, so a candidate must also be good by itself."""
    assert candidate.logloss is not None
    assert candidate.auc is not None
    constant, reasons = candidate.constant_loss, []
    if candidate.logloss >= constant:
        reasons.append(f"its log loss, {candidate.logloss:.4f}, does not beat a constant prediction's {constant:.4f}")
    if candidate.auc < limits.min_auc:
        reasons.append(f"its AUC, {candidate.auc:.4f}, is below gate.min_auc ({limits.min_auc})")
    return reasons


def worse_than_live(candidate: Ranking, live: Ranking, limits: Promotion, handicap: float = 0.0) -> list[str]:
    """Both are of the same rows. A metric that those rows do not define is passed over.

    Beyond the margins, a candidate that was trained on fewer days may lack `handicap` of the live model's lead over
    a constant prediction.
    """
    limits = _allowing_for_chance(limits, live)
    loss_allowed = handicap * max(live.constant_loss - (live.logloss or 0), 0)
    auc_allowed = limits.auc_margin + handicap * max((live.auc or 0) - 0.5, 0)
    checks = [
        (
            "log loss",
            candidate.logloss,
            live.logloss,
            lambda new, old: new > old * (1 + limits.logloss_margin) + loss_allowed,
        ),
        ("AUC", candidate.auc, live.auc, lambda new, old: new < old - auc_allowed),
        (
            "ratio of predicted to observed clicks",
            candidate.calibration,
            live.calibration,
            lambda new, old: abs(new - 1) > abs(old - 1) + limits.calibration_margin,
        ),
    ]
    return [
        f"its {name}, {new:.4f}, is worse than the live model's {old:.4f}"
        for name, new, old, is_worse in checks
        if new is not None and old is not None and is_worse(new, old)
    ]


def too_few(rows: Ranking, limits: Promotion) -> list[str]:
    if rows.rows >= limits.min_rows and 10 * min(rows.clicked_rows, rows.rows - rows.clicked_rows) >= limits.min_rows:
        return []
    return [
        f"the check has {rows.rows:,} rows, {rows.clicked_rows:,} of them clicked, which is too few for a verdict "
        "(raise data.holdout, or lower gate.min_rows)"
    ]


def unusual_day(day: str, found: Volume, others: list[Volume], limits: Promotion) -> list[str]:
    """Against the median of the other days."""
    if not others:
        return []
    rows, rate, reasons = median(each.rows for each in others), median(each.click_rate for each in others), []
    if found.rows < limits.min_volume * rows:
        reasons.append(f"{day} has {found.rows:,} rows, against the usual {rows:,.0f} (gate.min_volume)")
    is_chance = (found.click_rate - rate) ** 2 * min(found.rows, rows) < _CHANCE**2 * rate * (1 - rate)
    if not (is_chance or rate / limits.click_rate_factor <= found.click_rate <= rate * limits.click_rate_factor):
        reasons.append(
            f"{day} has a click rate of {found.click_rate:.3g}, against the usual {rate:.3g} (gate.click_rate_factor)"
        )
    return reasons


def too_good(auc: float, before: float, limits: Promotion) -> list[str]:
    """Most of the way to a perfect ranking in one night means that a column gives the label away."""
    if auc < _NEAR_PERFECT or auc - before <= max(limits.max_gain * (1 - before), _NOTABLE):
        return []
    return [f"its AUC leapt from {before:.4f} to {auc:.4f}, so a column may give the label away (gate.max_gain)"]


def _allowing_for_chance(limits: Promotion, rows: Ranking) -> Promotion:
    """Two equally good models differ more on few rows. A margin that the user has named stands as it is."""
    clicks = max(min(rows.clicked_rows, rows.rows - rows.clicked_rows), 1)
    factor = min(math.sqrt(max(_AMPLE_CLICKS / clicks, 1)), _WIDEST)
    defaults = {"logloss_margin", "auc_margin", "calibration_margin"} - limits.model_fields_set
    return limits.model_copy(update={name: factor * getattr(limits, name) for name in defaults})
