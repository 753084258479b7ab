"""What `mlflow.pyfunc.load_model` calls. Logged models record this module's path, so it never changes."""

from types import SimpleNamespace

from lsplm_spark.serving.scorer import Scorer


def _load_pyfunc(path: str) -> SimpleNamespace:
    scorer = Scorer.load(path)
    return SimpleNamespace(predict=lambda rows: scorer.score(rows))
