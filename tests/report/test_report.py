import json
import re

import numpy as np
import pytest

from lsplm_spark.report.findings import find_warnings


@pytest.fixture
def version(first_night):
    return next((first_night / "versions").iterdir())


@pytest.fixture
def report(version):
    return json.loads((version / "report.json").read_text())


def test_the_curves_and_tables_add_up_to_the_summary(report):
    summary = report["summary"]
    x, y = np.array(report["roc"]).T
    predicted, observed = np.array(report["calibration"]).T
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(summary["validation"]["auc"], abs=0.003)
    assert predicted.sum() / observed.sum() == pytest.approx(summary["validation"]["predicted_over_observed"], abs=0.03)
    assert sum(column["weights"] for column in report["columns"]) == summary["nonzero_weights"]
    assert sum(region["traffic"] for region in report["regions"]) == pytest.approx(1)
    assert summary["baseline"]["rows"] == summary["validation"]["rows"]
    assert {sample["clicked"] for sample in report["samples"]} == {True, False}


def test_the_page_has_its_charts_and_fetches_nothing(version):
    page = (version / "report.html").read_text()
    assert page.count("<svg") == 4
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


def test_collapse_and_overfitting_are_said_in_plain_words(report):
    best, report["training"]["settings"]["penalties"] = (
        report["iterations"][report["summary"]["best_iteration"]],
        "fixed",
    )
    for regions, gap, expected in ((3, 0.0, []), (1, 0.0, ["collapsed"]), (3, 0.2, ["overfitting"])):
        report["summary"]["regions_in_use"], best["training_auc"] = regions, best["validation_auc"] + gap
        report["iterations"][-1]["validation_logloss"] = best["validation_logloss"]
        assert re.findall("collapsed|overfitting", " ".join(find_warnings(report))) == expected
