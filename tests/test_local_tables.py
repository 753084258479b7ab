import json
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import polars
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from lsplm_spark import InputError, LocalClassifier, LSPLMClassifier, LSPLMModel, Scorer, synthetic
from tests import every_type, page_scorer
from tests.logs import COLUMNS, LOG, RICH_SAMPLE

FEATURES = {"common": synthetic.COMMON, "own": synthetic.OWN}
TRAINING, HELD = LOG.table(0, 1500), LOG.table(1, 300)


def classifier(**params):
    return LocalClassifier(**{"regions": 3, "max_iter": 8, "features": FEATURES, "session": "page_view_id"} | params)


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(TRAINING, "clicked", validation=(HELD, "clicked"))


def test_pandas_polars_and_arrow_give_the_same_model(fitted):
    for convert in (lambda table: table.to_pandas().astype({"category": "category"}), polars.from_arrow):
        other = classifier().fit(
            convert(TRAINING), TRAINING["clicked"].to_numpy(), validation=(convert(HELD), "clicked")
        )
        np.testing.assert_allclose(other.predict_proba(convert(HELD)), fitted.predict_proba(HELD), atol=1e-9)


def test_the_optimum_is_that_of_the_spark_estimator(spark, tmp_path):
    pq.write_table(TRAINING, tmp_path / "rows.parquet")
    theirs = LSPLMClassifier(**COLUMNS, numRegions=1, l1=2, l2=3).fit(
        spark.read.parquet(str(tmp_path / "rows.parquet"))
    )
    theirs.save(str(tmp_path / "model"))
    ours = classifier(regions=1, l1=2, l2=3, max_iter=200).fit(TRAINING, "clicked")
    np.testing.assert_allclose(ours.predict_proba(HELD)[:, 1], Scorer.load(tmp_path / "model").score(HELD), atol=2e-3)


@pytest.mark.usefixtures("spark")
def test_a_saved_model_scores_everywhere_and_shows_how_it_was_trained(fitted, lsplm, tmp_path):
    fitted.save(folder := tmp_path / "model")
    pq.write_table(HELD, tmp_path / "rows.parquet")
    expected, source = fitted.predict_proba(HELD), ("--model", folder, "--input", tmp_path / "rows.parquet")
    assert lsplm("score", *source, "--output", tmp_path / "out").code == 0
    np.testing.assert_allclose(pq.read_table(tmp_path / "out")["score"], expected[:, 1], atol=1e-9)
    reported = json.loads((folder / "report.json").read_text())["summary"]["validation"]
    assert lsplm("evaluate", *source, "--json").json["gauc"] == pytest.approx(reported["gauc"])
    loaded, staged = LocalClassifier.load(folder), LSPLMModel.load(str(folder))
    for each in (loaded, pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(each.predict_proba(HELD), expected)
    assert (loaded.features, loaded.session, loaded.max_iter) == (FEATURES, "page_view_id", 8)
    assert (staged.getOwnCols(), staged.getLabelCol(), staged.getMaxIter()) == (synthetic.OWN, "clicked", 8)
    stored = pq.read_table(folder / "weights.parquet").to_pydict()
    for table, report in ((loaded.weights_table(), loaded.report()), (staged.weightsTable(), staged.report())):
        assert table["feature"][1:].tolist() == stored["name"]
        assert table["expert_0"][1:].tolist() == [row[0] for row in stored["experts"]]
        assert "3,000 validation rows" in report._repr_html_()
    with pytest.raises(InputError, match="exists already"):
        fitted.save(folder)


def test_a_pickle_names_no_inner_class_of_ours(fitted):
    modules = set(re.findall(rb"lsplm_spark[\w.]*", pickle.dumps(fitted, protocol=0)))
    assert modules == {b"lsplm_spark.local.classifier", b"lsplm_spark.core.layout"}


def test_a_table_trains_without_java_or_pyspark():
    program = """
import sys
sys.modules.update(dict.fromkeys(["pyspark", "py4j"]))
import pandas as pd
from lsplm_spark import LocalClassifier
rows = pd.DataFrame({"a": ["x", 7] * 200, "m": [{"k": 1.5}, None] * 200, "y": ["yes", "no"] * 200})
print(*LocalClassifier(regions=1, l1=0.1, features={"own": ["a", "m"]}).fit(rows, "y").predict(rows[:2]))
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PATH": ""}) == b"yes no\n"


def test_a_model_of_format_2_gives_the_scores_that_it_gave_when_saved_and_those_of_the_format_page():
    rows, saved = every_type.rich_rows(1, 30, novel=True), json.loads((RICH_SAMPLE / "expected.json").read_text())
    np.testing.assert_allclose(Scorer.load(RICH_SAMPLE / "model").score(rows), saved, atol=1e-9)
    np.testing.assert_allclose(page_scorer.score(RICH_SAMPLE / "model", rows), saved, atol=1e-6)


def test_every_model_is_saved_in_the_present_format(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    assert json.loads((tmp_path / "model/model.json").read_text())["format_version"] == 3


def test_the_last_element_finds_what_a_plain_history_cannot():
    random = np.random.default_rng(0)
    history, appeal = random.integers(30, size=(12_000, 12)), random.uniform(0.02, 0.7, 30)
    truth = appeal[history[:, -1]]
    rows = polars.DataFrame({"history": history.tolist(), "y": random.random(len(truth)) < truth})

    def auc(**keys):
        found = LocalClassifier(regions=1, features={"own": ["history"], **keys}).fit(rows[:8000], "y")
        return roc_auc_score(rows["y"][8000:], found.predict_proba(rows[8000:])[:, 1])

    plain, recent, last = auc(), auc(recency={"history": 1}), auc(last=["history"])
    print(plain, recent, last, best := roc_auc_score(rows["y"][8000:], truth[8000:]))
    assert plain + 0.08 < recent < last
    assert last > best - 0.01
