import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from lsplm_spark.spark.evaluate.metrics import grouped_auc, rank
from lsplm_spark.spark.names import LABEL, USER, WEIGHT


@pytest.mark.parametrize(("low", "span"), [(0.0, 1.0), (0.0, 1e-3), (5e-4, 1e-9)])
def test_metrics_match_sklearn_however_small_and_close_the_scores(spark, low, span):
    random = np.random.default_rng(0)
    level = random.uniform(0.001, 0.999, 3000).round(3)
    y, score, weight = random.random(3000) < level / 2, low + span * level, random.uniform(0.5, 2, 3000)
    rows = pd.DataFrame({LABEL: y, "score": score, WEIGHT: weight, USER: random.integers(400, size=3000).astype(str)})
    frame = spark.createDataFrame(rows).repartition(3)
    found = rank(frame, "score")
    assert found.rows == 3000
    assert found.auc == pytest.approx(roc_auc_score(y, score, sample_weight=weight), abs=1e-9)
    assert found.logloss == pytest.approx(log_loss(y, score, sample_weight=weight))
    assert found.calibration == pytest.approx(score @ weight / (y @ weight))
    users = [user for _, user in rows.groupby(USER) if user[LABEL].nunique() == 2]
    aucs = [roc_auc_score(user[LABEL], user["score"], sample_weight=user[WEIGHT]) for user in users]
    assert grouped_auc(frame, "score") == pytest.approx(
        np.average(aucs, weights=[user[WEIGHT].sum() for user in users])
    )
