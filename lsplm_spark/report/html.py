"""Pages, such as `report.html`. Each is one file with no scripts, which fetches nothing."""

from importlib import resources
from typing import Any

import jinja2

from lsplm_spark.report import charts
from lsplm_spark.report.text import in_words, interval, model_name, number, penalties, percent, signed


def render_page(template: str, **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters.update(
        number=number, penalties=penalties, percent=percent, signed=signed, interval=interval, in_words=in_words
    )
    environment.globals.update(area=charts, model_name=model_name)
    return environment.get_template(template).render(**content)


def render_html(report: dict[str, Any]) -> str:
    trend = [
        charts.by_day(title, {"the live model": {night["date"]: night[key] for night in report["nights"]}})
        for key, title in (("gain", "Lead over a constant"), ("predicted_over_observed", "Predicted over observed"))
    ]
    return render_page("report.html", **report, charts=_charts(report), trend=trend)


def _template(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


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
