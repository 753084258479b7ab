"""What scoring a batch of labelled rows shows. Scorecards of batches add up to that of all rows."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.features.merging import field_by_field
from lsplm_spark.model.assessment import Ranking
from lsplm_spark.model.explanation import Explanation
from lsplm_spark.model.health import ValueCounts

_SAMPLES_A_CLASS = 3
BY_USER = np.dtype([("group", np.int64), ("score", np.float64), ("clicked", np.bool_), ("weight", np.float32)])


@dataclass(frozen=True)
class Samples:
    explained: list[Explanation]

    def __add__(self, other: "Samples") -> "Samples":
        return Samples((self.explained + other.explained)[:_SAMPLES_A_CLASS])


@dataclass(frozen=True)
class Scorecard:
    rankings: dict[str, Ranking] = field(default_factory=dict)
    sums: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    values: dict[str, ValueCounts] = field(default_factory=dict)  # by model
    samples: dict[bool, Samples] = field(default_factory=dict)  # by whether they were clicked
    errors: dict[str, int] = field(default_factory=dict)  # batches that the live model could not encode, by message

    __add__ = field_by_field

    @property
    def gauc(self) -> float | None:
        weighted, weight = self.sums.get("gauc", (0, 0))
        return float(weighted / weight) if weight else None


Scored = tuple[Scorecard, NDArray]  # with a record for each of the batch's rows


def by_user(users: pa.Array, scores: NDArray[np.float64], block: LabelledBlock) -> NDArray:
    """Rows with no user are left out."""
    records = np.empty(len(scores), BY_USER)
    records["group"], records["score"] = users.fill_null(0).to_numpy(), scores
    records["clicked"], records["weight"] = block.clicked, block.importance
    return records[np.array(users.is_valid())]


def card_of_users(rows: NDArray) -> Scorecard:
    return Scorecard(sums={"gauc": grouped_auc(rows)}) if len(rows) else Scorecard()


def grouped_auc(rows: NDArray) -> NDArray[np.float64]:
    """GAUC's numerator and denominator, from `BY_USER` records of whole users. Users with one class are left out."""
    rows = rows[np.lexsort((rows["score"], rows["group"]))]
    new_user = np.insert(rows["group"][1:] != rows["group"][:-1], 0, True)
    ties = np.flatnonzero(new_user | np.insert(rows["score"][1:] != rows["score"][:-1], 0, True))
    weight = rows["weight"].astype(np.float64)
    others, clicks = (np.add.reduceat(weight * side, ties) for side in (~rows["clicked"], rows["clicked"]))
    firsts, user, before = np.flatnonzero(new_user[ties]), np.cumsum(new_user[ties]) - 1, np.cumsum(others) - others
    in_order = clicks * (before - before[firsts][user] + others / 2)
    pairs, others, clicks = (np.add.reduceat(part, firsts) for part in (in_order, others, clicks))
    both = (others > 0) & (clicks > 0)
    weight = others[both] + clicks[both]
    return np.array([(weight * pairs[both] / (others * clicks)[both]).sum(), weight.sum()])
