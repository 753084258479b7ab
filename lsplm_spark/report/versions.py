"""A store's versions for a terminal."""

from collections.abc import Callable
from typing import Any

from lsplm_spark.errors import InputError
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.record import Metrics
from lsplm_spark.model.seen import Seen
from lsplm_spark.report.text import number, table
from lsplm_spark.store.versions import REPORT, Store, read_json

_HEADER = ["version", "", "last day", "log loss", "AUC", "parent", "check: log loss", "live's", "AUC", "live's", "note"]


def list_versions(store: Store) -> str:
    live = store.live()
    versions = sorted({*store.versions(), *filter(None, [live])})
    return table(_HEADER, [[version, "live" * (version == live), *_facts(store, version)] for version in versions])


def _facts(store: Store, version: str) -> list[str]:
    folder = store.folder(version)
    damage = []

    def read(reader: Callable[[], Any]) -> Any:
        try:
            return reader()
        except InputError as error:
            damage.append(str(error).removeprefix(f"{folder}/").partition(". ")[0].rstrip("."))

    model = read(lambda: Artifact.load(folder))
    if not (run := model and model.training.run):
        return ["-"] * 8 + [f"damaged: {damage[0]}" if damage else ""]
    report = read(lambda: read_json(folder / REPORT)) or {}
    read(lambda: Seen.read(folder))
    ours, theirs = (run.promotion.get(name, Metrics()) for name in ("candidate", "live"))
    notes = [f"damaged: {cause}" for cause in damage] + [f"refused: {reason}" for reason in report.get("refusals", [])]
    figures = map(number, (ours.logloss, theirs.logloss, ours.auc, theirs.auc))
    quality = map(number, (run.validation.logloss, run.validation.auc))
    return [run.last_day or "-", *quality, run.parent or "-", *figures, "; ".join(notes)]
