"""The one training driver, behind the command line, `LSPLMClassifier` and `LocalClassifier`."""

from lsplm_spark.core.objective import Census, Objective
from lsplm_spark.core.progress import Progress, Solution
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.solver import Solver, Watcher
from lsplm_spark.core.start import Parent, cold_start, warm_start

Start = Parent | Progress | None  # an earlier model, a checkpoint, or seeded noise


def fit(
    objective: Objective, census: Census, settings: Settings, start: Start = None, watch: Watcher = lambda _: None
) -> Solution:
    """Minimise the penalised loss. `watch` is called after each iteration."""
    layout = settings.layout(census.position)
    if isinstance(start, Parent):
        start = Progress.at(*warm_start(census, layout, settings.seed, start))
    start = start or Progress.at(*cold_start(census, layout, settings.seed))
    return Solver(objective, census, layout, settings, start).run(watch)
