"""The crosses and overlaps that `init` proposes."""

from dataclasses import replace

from lsplm_spark.config.file import Config
from lsplm_spark.core.settings import Settings
from lsplm_spark.engines.interface import Engine
from lsplm_spark.pipeline.optimise.training import needs_of, optimise
from lsplm_spark.pipeline.prepare.training_set import prepare
from lsplm_spark.pipeline.read.split import Precedent, read_window
from lsplm_spark.pipeline.search.combinations import Combination, search

_ENOUGH_ROWS, _PARTITIONS = 1_000_000, 2
_QUICK = Settings(regions=1, max_iter=16)  # only its residuals are wanted


def find_combinations(engine: Engine, config: Config) -> list[Combination]:
    """On a sample of the sessions. No row is needed for a promotion check, so more are held out for the search."""
    data = config.data if config.data.validation else config.data.model_copy(update={"holdout": 0.0})
    split = read_window(engine, data, config.features, None, Precedent(), True)
    share = min(_ENOUGH_ROWS / split.rows.survey.rows, 1)
    rows = replace(split.rows, is_nightly=False, validation=None, rarer_class=share * split.rows.rarer_class)
    needs = replace(needs_of(rows, _QUICK, _PARTITIONS), most_rows=_ENOUGH_ROWS)
    with prepare(rows, needs, validated=False) as prepared:
        fit = optimise(prepared, _QUICK)
        return search(prepared, fit.forecast or fit.model, triples=False)
