"""LS-PLM, a sparse piece-wise linear click-through model, for PySpark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lsplm_spark.errors import InputError

if TYPE_CHECKING:
    from lsplm_spark.local import LocalClassifier
    from lsplm_spark.ml.classifier import LSPLMClassifier
    from lsplm_spark.ml.model import LSPLMModel
    from lsplm_spark.serving.scorer import Scorer

__version__ = "0.3.0.dev0"
__all__ = ["InputError", "LSPLMClassifier", "LSPLMModel", "LocalClassifier", "Scorer"]

_HOMES = {"LSPLMClassifier": "ml.classifier", "LSPLMModel": "ml.model", "LocalClassifier": "local"}
_HOMES["Scorer"] = "serving.scorer"


def __getattr__(name: str) -> Any:
    """Import a class on first use, so that serving never loads pyspark."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
