"""Scoring batches of validation rows with a candidate, with logistic regression and with the live model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.packing import ValidationBatch
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.assessment import Assessment, Ranking
from lsplm_spark.model.explanation import explain
from lsplm_spark.model.fitted import Fit
from lsplm_spark.model.health import ValueCounts
from lsplm_spark.model.importance import importance_of, losses_without
from lsplm_spark.model.scorecard import Samples, Scorecard, Scored, by_user
from lsplm_spark.model.seen import Seen

log = logging.getLogger(__name__)

_EXPLAINED_BATCHES = 3  # of each task
_ABLATED_VALUES = 500_000  # rows times columns from which each task measures the columns' importance


@dataclass(frozen=True)
class Rival:
    """The live model."""

    model: Artifact
    seen: Seen  # the features that its training could choose from
    unseen_below: float  # validation rows with a lower DRAW are new to it
    is_older: bool  # whether it has seen nothing of the validation rows' day


@dataclass(frozen=True)
class Examination:
    """The models to score, and what else a task needs."""

    models: dict[str, Artifact]
    seen: Seen
    promotion_below: float
    live: Rival | None

    @classmethod
    def of(cls, fit: Fit, seen: Seen, promotion_below: float, live: Rival | None) -> "Examination":
        models = {"final": fit.model, "forecast": fit.forecast, "baseline": fit.baseline}
        return cls({name: model for name, model in models.items() if model}, seen, promotion_below, live)

    def score(self, batches: Iterable[ValidationBatch]) -> Iterator[Scored]:
        seen, final, ablated = self.seen, self.models["final"], 0
        for number, batch in enumerate(batches):
            hashed, block = batch.hashed, batch.hashed.block
            found = {name: model.predict(block.features, hashed.ids) for name, model in self.models.items()}
            scores = {name: prediction.probability for name, prediction in found.items()}
            expected, shares = scores.get("forecast", scores["final"]), found["final"].shares
            card = Scorecard(
                {"all": _rank(expected, batch), "promotion": _rank(scores["final"], batch, self.promotion_below)}
            )
            if "baseline" in scores:
                card.rankings["baseline"] = _rank(scores["baseline"], batch)
            weights = block.importance, block.importance * block.clicked
            card.sums["regions"] = np.column_stack(
                [np.bincount(shares.argmax(axis=1), part, shares.shape[1]) for part in weights]
            )
            card.sums["gate"] = shares.sum(axis=0)
            card.values["final"] = ValueCounts.of(block.features, hashed, final.encoder, seen)
            for clicked in np.unique(block.clicked).tolist() if number < _EXPLAINED_BATCHES else []:
                row = int(np.argmax(block.clicked == clicked))
                card.samples[clicked] = Samples(list(explain(final, block.features, hashed.ids, [row], top=4)))
            if ablated < _ABLATED_VALUES:
                card.sums["without"] = losses_without(self.models.get("forecast", final), hashed)
                ablated += len(expected) * len(final.encoder.columns)
            if self.live:
                card += _against(self.live, batch, scores)
            yield card, by_user(batch.users, expected, block)

    def conclude(self, card: Scorecard) -> Assessment:
        model, live = self.models["final"], self.live
        rankings, against_live, health_for_live = card.rankings, [], None
        if card.errors:
            log.warning("The live model cannot score the new data: %s", min(card.errors))
        elif live:
            health_for_live, theirs = card.values["live"].health(live.model.encoder), rankings["live"]
            ours = ["forecast", "final"] if "forecast" in self.models and live.is_older else ["final"]
            against_live = [(rankings[f"{name} against live"], theirs) for name in ours if theirs.rows]
        return Assessment(
            ranking=rankings["all"],
            gauc=card.gauc,
            baseline=rankings.get("baseline"),
            regions=card.sums["regions"],
            gate_shares=(card.sums["gate"] / card.sums["gate"].sum()).tolist(),
            health=card.values["final"].health(model.encoder),
            health_for_live=health_for_live,
            samples=[
                (clicked, one) for clicked in (True, False) for one in card.samples.get(clicked, Samples([])).explained
            ],
            for_promotion=rankings["promotion"],
            against_live=against_live,
            importance=importance_of(model, card.sums["without"]),
        )


def _against(live: Rival, batch: ValidationBatch, scores: dict[str, NDArray]) -> Scorecard:
    hashed: HashedBlock | str = batch.for_live or batch.hashed
    if isinstance(hashed, str):
        return Scorecard(errors={hashed: 1})
    compared = {f"{name} against live": scores[name] for name in ("final", "forecast") if name in scores}
    compared["live"] = live.model.predict(hashed.block.features, hashed.ids).probability
    rankings = {name: _rank(each, batch, live.unseen_below) for name, each in compared.items()}
    counts = ValueCounts.of(hashed.block.features, hashed, live.model.encoder, live.seen)
    return Scorecard(rankings, values={"live": counts})


def _rank(scores: NDArray[np.float64], batch: ValidationBatch, below: float = 1.0) -> Ranking:
    block, chosen = batch.hashed.block, batch.draws < below
    return Ranking.of(scores[chosen], block.clicked[chosen], block.importance[chosen])
