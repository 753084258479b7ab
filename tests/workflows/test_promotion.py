import numpy as np
import pytest

from lsplm_spark.model.assessment import Ranking
from lsplm_spark.workflows.parts.config import Promotion
from lsplm_spark.workflows.publish.promotion import worse_than_live


def predicting(clicks):
    """A ranking of 100 observed clicks that differs from others in its calibration alone."""
    return Ranking(1000, 300.0, np.array([800.0, 100]), np.array([20.0, 80]), np.array([0.2, 0.8]) * clicks, 0.0)


@pytest.mark.parametrize(
    ("candidate", "margin", "refused"), [(114, 0.1, False), (116, 0.1, True), (84, 0.1, True), (116, 0.2, False)]
)
def test_calibration_may_be_further_from_one_than_the_live_models_by_the_margin(candidate, margin, refused):
    reasons = worse_than_live(predicting(candidate), predicting(105), Promotion(calibration_margin=margin))
    assert ["predicted to observed" in reason for reason in reasons] == [True] * refused
