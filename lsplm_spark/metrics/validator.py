"""Scoring batches of validation rows with a candidate, with logistic regression and with the live model."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.logits import Prediction
from lsplm_spark.metrics.column_health import ValueCounts
from lsplm_spark.metrics.column_importance import importance_of, losses_without
from lsplm_spark.metrics.performance import Ordering, Performance
from lsplm_spark.metrics.validation_batch import ValidationBatch
from lsplm_spark.metrics.validation_result import BASELINE, FINAL, FORECAST, LIVE, Part, Testimony, ValidationResult
from lsplm_spark.metrics.validation_sums import Samples, Scored, ValidationSums, grouped_auc, records_of
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.explanation import explain
from lsplm_spark.model.fitted import Fit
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


@dataclass(frozen=True)
class Validator:
    """The models to score, and what else a task needs."""

    models: dict[str, Artifact]
    seen: Seen
    bounds: dict[Part, float]  # each part has the rows with a lower DRAW
    live: Rival | None

    @classmethod
    def of(cls, fit: Fit, seen: Seen, promotion_below: float, live: Rival | None) -> "Validator":
        models = {FINAL: fit.model, FORECAST: fit.forecast, BASELINE: fit.baseline}
        shared_below = min(promotion_below, live.unseen_below) if live else 0.0
        bounds = {Part.ALL: 1.0, Part.CHECK: promotion_below, Part.SHARED: shared_below}
        return cls({name: model for name, model in models.items() if model}, seen, bounds, live)

    @property
    def _expected(self) -> str:
        return FORECAST if FORECAST in self.models else FINAL

    def score(self, batches: Iterable[ValidationBatch]) -> Iterator[Scored]:
        ablated = 0
        for number, batch in enumerate(batches):
            hashed, block = batch.hashed, batch.hashed.block
            found = {name: model.predict(block.features, hashed.ids) for name, model in self.models.items()}
            scores = {name: prediction.probability for name, prediction in found.items()}
            ablate = ablated < _ABLATED_VALUES
            ablated += len(block.clicked) * len(self.models[FINAL].encoder.columns)
            card = self._describe(batch, found[FINAL], ablate, explained=number < _EXPLAINED_BATCHES)
            for_live = batch.for_live or hashed
            if isinstance(for_live, str):
                card.errors[for_live] = 1
            elif live := self.live:
                features = for_live.block.features
                scores[LIVE] = live.model.predict(features, for_live.ids).probability
                card.values[LIVE] = ValueCounts.of(features, for_live, live.model.encoder, live.seen)
                card.losses_without.update({LIVE: losses_without(live.model, for_live)} if ablate else {})
            for name, bound in self._measured(scores):
                rows = batch.draws < bound
                labelled = block.clicked[rows], block.row_weights[rows], batch.draws[rows]
                repeats = None if block.repeats is None else block.repeats[rows]
                card.performances[name, bound] = Performance.of(scores[name][rows], *labelled, repeats)
            yield card, records_of(batch, scores, self._expected)

    def score_groups(self, records: NDArray) -> ValidationSums:
        """What needs all rows of a user, or of a session."""
        users = records[records["by_user"]]
        sessions = records[~records["by_user"]]
        card = ValidationSums(sums={"gauc": grouped_auc(users)} if len(users) else {})
        ordered = [name for name in self.models if name != BASELINE] + [LIVE] * bool(self.live)
        for name, bound in self._measured(ordered):
            rows = sessions[sessions["draw"] < bound]
            card.orderings[name, bound] = Ordering.of(rows["group"], rows[name], rows["clicked"], rows["draw"])
        return card

    def conclude(self, card: ValidationSums) -> ValidationResult:
        model = self.models[FINAL]
        measured = {}
        if card.errors:
            log.info("The live model cannot score the new data: %s", min(card.errors))
        for (name, bound), found in card.performances.items():
            if not (card.errors and name == LIVE):
                measured[name, bound] = replace(found, ordering=card.orderings.get((name, bound), Ordering()))
        performances = {
            (name, part): found
            for (name, bound), found in measured.items()
            for part in Part
            if self.bounds[part] == bound and found.has_both_classes
        }
        samples = [(clicked, each) for clicked in (True, False) for each in card.samples_of(clicked)]
        return ValidationResult(
            performances=performances,
            expected=measured[self._expected, 1.0],
            gauc=card.gauc,
            regions=card.sums["regions"],
            gate_shares=(card.sums["gate"] / card.sums["gate"].sum()).tolist(),
            health=card.values[FINAL].health(model.encoder),
            importance=importance_of(model, card.losses_without[FINAL]),
            samples=samples,
            testimony=self._testimony(card, performances.get((LIVE, Part.ALL))),
        )

    def _measured(self, models: Iterable[str]) -> list[tuple[str, float]]:
        """Parts with the same bound are measured once."""
        return [(name, bound) for name in models for bound in set(self.bounds.values()) if bound]

    def _describe(self, batch: ValidationBatch, found: Prediction, ablate: bool, explained: bool) -> ValidationSums:
        """What the report tells of the candidate."""
        final = self.models[FINAL]
        hashed = batch.hashed
        block = batch.hashed.block
        card = ValidationSums()
        region = found.shares.argmax(axis=1)
        regions = found.shares.shape[1]
        weights = block.row_weights, block.row_weights * block.clicked
        card.sums["regions"] = np.column_stack([np.bincount(region, part, regions) for part in weights])
        card.sums["gate"] = found.shares.sum(axis=0)
        card.values[FINAL] = ValueCounts.of(block.features, hashed, final.encoder, self.seen)
        if ablate:
            card.losses_without[FINAL] = losses_without(self.models[self._expected], hashed)
        for clicked in np.unique(block.clicked).tolist() if explained else []:
            row = int(np.argmax(block.clicked == clicked))
            card.samples[clicked] = Samples(list(explain(final, block.features, hashed.ids, [row], top=4)))
        return card

    def _testimony(self, card: ValidationSums, performance: Performance | None) -> Testimony | None:
        if not (self.live and performance):
            return None
        model = self.live.model
        values = card.values[LIVE]
        importance = importance_of(model, card.losses_without[LIVE])
        return Testimony(performance, values, values.health(model.encoder), importance)
