import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from lsplm_spark import Scorer
from tests.logs import ROOT
from tests.processes import finish, start_job


@pytest.mark.slow
def test_ranklens_through_spark_submit(real_data, tmp_path):
    (tmp_path / "data").symlink_to(real_data)
    finish(start_job("train_daily.py", ROOT / "conf/ranklens.toml", cwd=tmp_path))
    finish(
        start_job(
            "score.py",
            "--model",
            "models/ranklens",
            "--input",
            "data/ranklens/test.parquet",
            "--output",
            "scores",
            cwd=tmp_path,
        )
    )
    scores = pq.read_table(tmp_path / "scores")
    assert len(scores) == 35_280
    assert roc_auc_score(scores["clicked"], scores["score"]) >= 0.766  # tuned ridge logistic regression has 0.7659
    assert log_loss(scores["clicked"], scores["score"]) <= 0.432  # and 0.4321
    np.testing.assert_allclose(Scorer.load(tmp_path / "models/ranklens").score(scores), scores["score"], atol=1e-6)


def test_ranklens_on_the_local_engine(lsplm, real_data, tmp_path):
    files = f"data.train={real_data}/ranklens/train.parquet", f"data.validation={real_data}/ranklens/valid.parquet"
    overrides = (f"--set={override}" for override in (*files, f"output.models={tmp_path}/models"))
    assert lsplm("train", ROOT / "conf/ranklens.toml", *overrides).code == 0
    found = lsplm(
        "evaluate", "--model", tmp_path / "models", "--input", real_data / "ranklens/test.parquet", "--json"
    ).json
    assert found["auc"] >= 0.766  # tuned ridge logistic regression has 0.7659
    assert found["logloss"] <= 0.432  # and 0.4321


def test_adult_as_published_trains_and_evaluates_by_configuration_alone(lsplm, real_data, tmp_path):
    overrides = (
        f"data.train={real_data}/adult/adult.data",
        f"output.models={tmp_path}/models",
        "training.baseline=false",
    )
    assert lsplm("train", ROOT / "conf/adult.toml", *(f"--set={override}" for override in overrides)).code == 0
    command = "evaluate", "--model", tmp_path / "models", "--input", real_data / "adult/adult.test", "--json"
    found = lsplm(*command).json
    assert found["rows"] == 16_281
    assert found["auc"] >= 0.92
    (tmp_path / "strict.toml").write_text('[data]\npositive = ">50K"\nnegative = "<=50K"')
    lsplm(*command, "--conf", tmp_path / "strict.toml").refuses('"<=50k."', "neither")
