"""The stages of a run, from prepare to evaluate, on tables in memory."""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np

from lsplm_spark.core.fit import fit
from lsplm_spark.core.objective import Evaluation, Query, evaluate_blocks
from lsplm_spark.core.progress import Solution
from lsplm_spark.core.settings import STEERING_SHARE, Settings
from lsplm_spark.errors import InputError
from lsplm_spark.features.accidents import Accidents
from lsplm_spark.features.counting import merge_counts, values_by_column
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.features.packing import Kind, Packing, ValidationBatch, contents
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.features.scales import measure_columns
from lsplm_spark.features.screening import FEW_FEATURES, census_of, most_frequent, screen
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Numbers, Survey
from lsplm_spark.features.working_columns import DRAW, STOPPING, TRAINING, WEIGHT
from lsplm_spark.local.tables import Labelled
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.assessment import Assessment
from lsplm_spark.model.examination import Examination
from lsplm_spark.model.fitted import Fit
from lsplm_spark.model.health import usual_ranges
from lsplm_spark.model.seen import SEEN, Seen
from lsplm_spark.model.store import REPORT, REPORT_PAGE, as_json
from lsplm_spark.model.training import RunRecord
from lsplm_spark.report.anonymity import anonymised
from lsplm_spark.report.content import build_report
from lsplm_spark.report.html import render_html

_PARTITIONS = 2  # each has a thread. The model depends on the number, so it does not follow the machine.


@dataclass(frozen=True)
class Trained:
    model: Artifact
    solution: Solution
    files: dict[str, bytes]  # that are saved beside the model


def train(
    rows: Labelled,
    held: Labelled | None,
    spec: FeatureSpec,
    settings: Settings,
    data: dict[str, Any],
    classes: list[Any],
) -> Trained:
    """The model is to remember `data` as its `[data]` section, and `classes`, of which the second is the click."""
    planner, finish = rows.planner(spec), settings.automatic and held is None
    rows = Labelled(rows.table.filter(rows.table[WEIGHT].to_numpy() > 0))
    survey = Survey(numbers={name: Numbers.of(rows.table[name].combine_chunks(), name) for name in planner.to_survey})
    encoder = measure_columns(planner.plan(survey), survey, spec.bins)
    batches = list(rows.batches(np.where(rows.table[DRAW].to_numpy() < STEERING_SHARE * finish, STOPPING, TRAINING)))
    batches += held.batches(np.full(len(held.table), STOPPING)) if held else []
    pieces = (
        piece for batch in batches for piece in batch_pieces(encoder, batch, {name: name for name in spec.inputs})
    )
    parcels: defaultdict[tuple[Kind, int], list] = defaultdict(list)
    for kind, target, content in contents(Packing(encoder, _PARTITIONS, 1, finish, bool(held), None), 0, pieces):
        parcels[kind, target].append(content)
    if not parcels[Kind.COUNTS, 0]:
        raise InputError("No row has any feature: all arrays, maps and vectors are empty. Check the columns.")
    (extent,), counts = parcels[Kind.EXTENT, 0], merge_counts(parcels[Kind.COUNTS, 0])
    values = values_by_column(counts, len(encoder.columns)).tolist()
    roles, least = (
        np.array([each.role for each in encoder.columns], np.int8),
        None if settings.automatic else settings.screening_mass,
    )
    counts = Accidents.of(encoder, extent.dates).remove_from(counts)
    counts = screen(
        roles, spec.min_count, least, int(np.count_nonzero(counts["count"].to_numpy())) > FEW_FEATURES, counts
    )
    counts, text = most_frequent(counts, spec.max_features, spec.keep_names)
    census = census_of(extent, roles, finish, False, counts)
    index, seen = FeatureIndex(census.ids), Seen(census.ids[1:])
    hashed = [[each for blocks in parcels.pop((Kind.BLOCKS, at), []) for each in blocks] for at in range(_PARTITIONS)]
    partitions = [[each.block.renumber(index.rows_of(each.ids)) for each in blocks] for blocks in hashed]
    with ThreadPoolExecutor(_PARTITIONS) as pool:

        def objective(query: Query) -> Evaluation:
            return reduce(
                add, pool.map(lambda blocks: evaluate_blocks(blocks, query, len(census.ids)), filter(None, partitions))
            )

        fitted = Fit.of(encoder, census, text, settings, fit(objective, census, settings))
    configuration = {"data": data, "features": spec.model_dump(mode="json"), "model": settings.model_dump()}
    trained_on = extent.rows[[TRAINING, STOPPING] if finish else [TRAINING]]
    run = RunRecord(configuration, rows=int(trained_on.sum()), ranges=usual_ranges(encoder, survey), classes=classes)
    shown = anonymised(fitted.model, values, [data.get("user"), data.get("session")])
    in_sample = ValidationBatch.in_sample(chain(*hashed), stopping=bool(extent.rows[STOPPING].any()))
    found = _assess(replace(fitted, model=shown), seen, parcels[Kind.VALIDATION, 0] if held else in_sample)
    run = found.as_usual(run)
    if held:
        run = replace(run, validation=found.validation, gate_shares=found.gate_shares)
    record = replace(fitted.model.training, run=run)
    report = build_report(replace(shown, training=record), fitted.solution, census, found if held else None, None, None)
    files = {REPORT: as_json(report), REPORT_PAGE: render_html(report).encode(), SEEN: seen.to_file()}
    return Trained(replace(fitted.model, training=record), fitted.solution, files)


def _assess(fitted: Fit, seen: Seen, batches: Iterable[ValidationBatch]) -> Assessment:
    examination = Examination.of(fitted, seen, 1.0, None)
    cards, users = zip(*examination.score(batches), strict=True)
    return examination.conclude(reduce(add, cards, examination.score_groups(np.concatenate(users))))
