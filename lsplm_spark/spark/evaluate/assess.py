"""How a candidate does on the cached validation rows, beside logistic regression and the live model."""

from functools import partial

from lsplm_spark.features.packing import Kind, ValidationBatch
from lsplm_spark.model.assessment import Assessment
from lsplm_spark.model.examination import Examination, Rival
from lsplm_spark.model.fitted import Fit
from lsplm_spark.spark.evaluate.metrics import add_up
from lsplm_spark.spark.prepare.parcels import unpack
from lsplm_spark.spark.prepare.training_set import TrainingSet


def assess(data: TrainingSet, fit: Fit, promotion_below: float, live: Rival | None) -> Assessment:
    examination = Examination.of(fit, data.vocabulary.seen_before_finish, promotion_below, live)
    return examination.conclude(
        add_up(unpack(data.parcels, Kind.VALIDATION), examination.score, examination.score_groups)
    )


def assess_in_sample(data: TrainingSet, fit: Fit) -> Assessment:
    """With no row held out. Its figures flatter the model, but show what is usual and what it relies on."""
    examination = Examination.of(fit, data.vocabulary.seen_before_finish, 1.0, None)
    batches = data.hashed.flatMap(partial(ValidationBatch.in_sample, stopping=False))
    return examination.conclude(add_up(batches, examination.score, examination.score_groups))
