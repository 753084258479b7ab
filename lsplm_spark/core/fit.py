"""The one training driver, behind the command line, `LSPLMClassifier` and `LocalClassifier`."""

from lsplm_spark.core.census import Census
from lsplm_spark.core.objective import Objective
from lsplm_spark.core.problem import Problem, Watcher
from lsplm_spark.core.progress import Progress, Solution
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.solver import Solver
from lsplm_spark.core.stages import Stages
from lsplm_spark.core.start import Parent, cold_start, warm_start


def fit(
    objective: Objective,
    census: Census,
    settings: Settings,
    parent: Parent | None = None,
    checkpoint: Progress | None = None,
    watch: Watcher = lambda _: None,
) -> Solution:
    """Minimise the penalised loss, from seeded noise or from an earlier model. `watch` sees each iteration."""
    if not settings.automatic:
        layout, seed = settings.layout(census.position), settings.seed
        progress = checkpoint or Progress.at(
            *(warm_start(census, layout, seed, parent) if parent else cold_start(census, layout, seed))
        )
        progress.stage = "LS-PLM" if layout.regions > 1 else "Logistic regression"
        return Solver(Problem(objective, census, layout, settings, progress, watch)).run()
    return Stages(objective, census, settings, watch, parent, checkpoint).run()
