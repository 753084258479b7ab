"""The one training driver, behind the command line, `LSPLMClassifier` and `LocalClassifier`."""

from lsplm_spark.core.optimiser.objective import Objective
from lsplm_spark.core.optimiser.problem import Problem, Watcher
from lsplm_spark.core.optimiser.progress import Progress, Solution
from lsplm_spark.core.optimiser.solver import Solver
from lsplm_spark.core.optimiser.stages import Stages
from lsplm_spark.core.optimiser.start import Parent, cold_start, warm_start
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.settings import Settings


def fit(
    objective: Objective,
    vocabulary: Vocabulary,
    settings: Settings,
    parent: Parent | None = None,
    checkpoint: Progress | None = None,
    watch: Watcher = lambda _: None,
) -> Solution:
    """Minimise the penalised loss, from seeded noise or from an earlier model. `watch` sees each iteration."""
    if not settings.automatic:
        layout = settings.layout(vocabulary.position)
        seed = settings.seed
        progress = checkpoint or Progress.at(
            *(warm_start(vocabulary, layout, seed, parent) if parent else cold_start(vocabulary, layout, seed))
        )
        progress.stage = "LS-PLM" if layout.regions > 1 else "Logistic regression"
        return Solver(Problem(objective, vocabulary, layout, settings, progress, watch)).run()
    return Stages(objective, vocabulary, settings, watch, parent, checkpoint).run()
