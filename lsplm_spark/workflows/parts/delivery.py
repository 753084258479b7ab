"""The last step of `score` and `recommend`: scores replace the earlier ones only if they have passed their check."""

from dataclasses import dataclass, replace

from scipy.special import entr

from lsplm_spark.errors import InputError
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.location import Location
from lsplm_spark.model.seen import Seen
from lsplm_spark.model.store import REPORT, read_json
from lsplm_spark.model.training import RunRecord
from lsplm_spark.model.verdict import Verdict
from lsplm_spark.report.left_out import describe_left_out
from lsplm_spark.spark.tables.left_out import LeftOut
from lsplm_spark.spark.targets.writing import Staged
from lsplm_spark.workflows.parts.remembered import without_secrets


@dataclass(frozen=True)
class Output:
    address: str
    force: bool = False  # whether to write scores that the check refuses


@dataclass(frozen=True)
class Delivery:
    output: str
    version: str
    written: bool
    reason: str | None  # why not
    rows: int
    left_out: dict[str, int]  # rows of the input, by cause
    warnings: list[str]


def yardstick_of(folder: Location, model: Artifact) -> tuple[Seen, RunRecord]:
    """What an input is compared with. A model that has no record of its training has nothing to compare."""
    run = model.training.run or RunRecord({})
    run = run if run.reliance else replace(run, reliance=_reported_reliance(folder, run))
    try:
        return Seen.read(folder), run
    except InputError:  # then every value without a weight counts as unseen, so no share of them is unusual
        return Seen(model.ids), replace(run, unseen={}, unseen_next_day={})


def _reported_reliance(folder: Location, run: RunRecord) -> dict[str, float]:
    """A model whose record lacks it has the same measure in its report, as a rise in log loss."""
    if not (run.click_rate and run.validation.logloss):
        return {}
    lead = float(entr(run.click_rate) + entr(1 - run.click_rate)) - run.validation.logloss
    try:
        columns = read_json(folder / REPORT)["columns"]
        return {column["name"]: column["importance"] / lead for column in columns} if lead > 0 else {}
    except (InputError, KeyError, TypeError):
        return {}


def deliver(parts: list[Staged], output: Output, version: str, verdict: Verdict, left_out: LeftOut) -> Delivery:
    reason, warnings = "; ".join(verdict.refusals), verdict.warnings + describe_left_out(left_out.to_json())
    if written := output.force or not reason:
        for part in parts:
            part.write(version)
        warnings += [f"The scores were written although {reason}."] if reason else []
    return Delivery(
        output=without_secrets(output.address),
        version=version,
        written=written,
        reason=None if written else reason,
        rows=sum(part.rows for part in parts),
        left_out=left_out.to_json(),
        warnings=warnings,
    )
