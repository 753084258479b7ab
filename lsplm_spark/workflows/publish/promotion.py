"""The promotion check: reasons to keep a candidate from going live."""

import math

from lsplm_spark.model.assessment import Ranking
from lsplm_spark.workflows.parts.config import Promotion


def below_the_floor(candidate: Ranking, limits: Promotion) -> list[str]:
    """Spoilt labels make any two models look alike, so a candidate must also be good by itself."""
    assert candidate.logloss is not None
    assert candidate.auc is not None
    rate = candidate.clicks.sum() / candidate.weight
    constant = -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)
    reasons = []
    if candidate.logloss >= constant:
        reasons.append(f"its log loss, {candidate.logloss:.4f}, does not beat a constant prediction's {constant:.4f}")
    if candidate.auc < limits.min_auc:
        reasons.append(f"its AUC, {candidate.auc:.4f}, is below gate.min_auc ({limits.min_auc})")
    return reasons


def worse_than_live(candidate: Ranking, live: Ranking, limits: Promotion) -> list[str]:
    """Both are of the same rows. A metric that those rows do not define is passed over."""
    checks = [
        ("log loss", candidate.logloss, live.logloss, lambda new, old: new > old * (1 + limits.logloss_margin)),
        ("AUC", candidate.auc, live.auc, lambda new, old: new < old - limits.auc_margin),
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
