from dataclasses import replace

import numpy as np
import pytest

from lsplm_spark.features.histogram import Histogram
from lsplm_spark.model.assessment import Ranking
from lsplm_spark.workflows.parts.config import Promotion
from lsplm_spark.workflows.publish.promotion import worse_than_live


def predicting(clicks):
    """A ranking of 100 observed clicks that differs from others in its calibration alone."""
    totals = np.array([[800, 20, 0.2 * clicks], [100, 80, 0.8 * clicks]])
    return Ranking(1000, 300.0, 100, Histogram(np.array([0.02, 0.4]), totals, 2))


@pytest.mark.parametrize(
    ("candidate", "margin", "refused"), [(114, 0.1, False), (116, 0.1, True), (84, 0.1, True), (116, 0.2, False)]
)
def test_calibration_may_be_further_from_one_than_the_live_models_by_the_margin(candidate, margin, refused):
    reasons = worse_than_live(predicting(candidate), predicting(105), Promotion(calibration_margin=margin))
    assert ["predicted to observed" in reason for reason in reasons] == [True] * refused


def test_a_candidate_with_a_day_less_may_lack_a_share_of_the_live_models_lead():
    live = predicting(100)  # a log loss of 0.3, where a constant has 0.3251
    candidate = replace(live, loss=308.0)
    limits = Promotion(logloss_margin=0.01)
    assert [len(worse_than_live(candidate, live, limits, handicap)) for handicap in (0, 0.19, 0.21)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("clicks", "named", "allowed"),
    [(6000, {}, 1), (600, {}, 1), (267, {}, 1.5), (20, {}, 2), (20, {"logloss_margin": 0.01}, 1)],
)
def test_a_default_margin_is_wider_on_few_clicks_and_a_named_one_is_not(clicks, named, allowed):
    live = replace(predicting(100), rows=10 * clicks, clicked_rows=clicks)
    candidates = [replace(live, loss=live.loss * (1 + percent / 100)) for percent in (allowed - 0.05, allowed + 0.05)]
    assert [len(worse_than_live(each, live, Promotion(**named))) for each in candidates] == [0, 1]
