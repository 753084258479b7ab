"""`report.html`: one file with no scripts, which fetches nothing."""

from importlib import resources
from typing import Any

import jinja2

from lsplm_spark.report import charts
from lsplm_spark.report.text import model_name, number, penalties, percent, signed


def render_html(report: dict[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters.update(number=number, penalties=penalties, percent=percent, signed=signed)
    template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return template.render(**report, charts=list(filter(None, _charts(report))), area=charts, model_name=model_name)


def _charts(report: dict[str, Any]) -> list[charts.Chart | None]:
    def by_iteration(metric: str) -> dict[str, charts.Points]:
        return {
            rows: [(iteration["number"], iteration[f"{rows}_{metric}"]) for iteration in report["iterations"]]
            for rows in ("validation", "training")
        }

    roc = {"this model": report["roc"], "logistic regression": report["baseline_roc"]}
    calibration = {"this model": report["calibration"], "perfect": [(x, x) for x, _ in report["calibration"]]}
    return [
        charts.chart("Log loss", "iteration", by_iteration("logloss")),
        charts.chart("AUC", "iteration", by_iteration("auc")),
        charts.chart("ROC curve: true positive rate", "false positive rate", roc),
        charts.chart("Calibration: observed click rate", "predicted click rate", calibration),
    ]
