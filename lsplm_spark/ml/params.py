"""The Params of the estimator and the model, and the settings that they stand for."""

from collections.abc import Callable
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
    HasThreshold,
    HasValidationIndicatorCol,
    HasWeightCol,
)

from lsplm_spark.core.settings import Section, Settings
from lsplm_spark.errors import InputError, suggest
from lsplm_spark.features.spec import FeatureSpec

_NAMES, _INT, _FLOAT = TypeConverters.toListString, TypeConverters.toInt, TypeConverters.toFloat
_TEXT, _FLAG = TypeConverters.toString, TypeConverters.toBoolean

# Each Param's key in a configuration's [model] and [features] sections.
SETTINGS = {
    "numRegions": "regions",
    "l1": "l1",
    "l21": "l21",
    "l2": "l2",
    "shared": "shared",
    "sharedL1": "shared_l1",
    "sharedL2": "shared_l2",
    "maxIter": "max_iter",
    "maxMinutes": "max_minutes",
    "patience": "patience",
    "tol": "tolerance",
    "seed": "seed",
}
FEATURES = {
    "commonCols": "common",
    "ownCols": "own",
    "binnedCols": "binned",
    "continuousCols": "continuous",
    "numBins": "bins",
    "splitCols": "split",
    "crosses": "crosses",
    "overlaps": "overlaps",
    "gateOnlyCols": "gate_only",
    "expertsOnlyCols": "experts_only",
    "positionCols": "position",
    "minCount": "min_count",
    "maxFeatures": "max_features",
    "keepNames": "keep_names",
}


def _to_groups(groups: Any) -> list[list[str]]:
    return [_NAMES(group) for group in groups]


def _param(name: str, convert: Callable[[Any], Any], doc: str) -> Param:
    return Param(Params._dummy(), name, doc, convert)


class LSPLMParams(
    HasFeaturesCol,
    HasLabelCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
    HasThreshold,
    HasValidationIndicatorCol,
    HasWeightCol,
):
    """Every Param has a getter and a setter, such as `getNumRegions` and `setNumRegions`."""

    commonCols = _param("commonCols", _NAMES, "columns that are the same in all rows of a session")
    ownCols = _param("ownCols", _NAMES, "columns that vary by row; with neither list, featuresCol is used")
    sessionCol = _param("sessionCol", _TEXT, "the page view's id; it lets common columns be computed once")
    binnedCols = _param("binnedCols", _NAMES, "columns cut into quantile bins; floating-point ones always are")
    continuousCols = _param("continuousCols", _NAMES, "columns that enter as one standardised number")
    numBins = _param("numBins", _INT, "bins of a binned column")
    splitCols = _param("splitCols", dict, "text columns that hold several values, each with its separator")
    crosses = _param("crosses", _to_groups, "lists of columns whose values are combined")
    overlaps = _param("overlaps", _to_groups, "[common, own] pairs whose shared elements are counted")
    gateOnlyCols = _param("gateOnlyCols", _NAMES, "columns that feed only the gate")
    expertsOnlyCols = _param("expertsOnlyCols", _NAMES, "columns that feed only the experts")
    positionCols = _param("positionCols", _NAMES, "columns that feed only the position's factor")
    minCount = _param("minCount", _INT, "features in fewer training rows are left out")
    maxFeatures = _param("maxFeatures", _INT, "only this many of the most frequent features are kept")
    keepNames = _param("keepNames", _FLAG, "whether the model stores its features' readable names")
    numRegions = _param("numRegions", _INT, "regions, from 1 (logistic regression) to 64")
    l1 = _param("l1", _FLOAT, "L1 penalty, on the scale of one row's loss; it removes single weights")
    l21 = _param("l21", _FLOAT, "L2,1 penalty; it removes whole features")
    l2 = _param("l2", _FLOAT, "L2 penalty")
    shared = _param("shared", _FLAG, "whether a shared linear term is added to every expert")
    sharedL1 = _param("sharedL1", _FLOAT, "L1 penalty of the shared term")
    sharedL2 = _param("sharedL2", _FLOAT, "L2 penalty of the shared term")
    maxIter = _param("maxIter", _INT, "most iterations")
    maxMinutes = _param("maxMinutes", _FLOAT, "most minutes of optimisation")
    patience = _param("patience", _INT, "iterations without a better validation loss before training stops")
    tol = _param("tol", _FLOAT, "convergence tolerance, in units of the root of the total row weight")
    seed = _param("seed", _INT, "seed of the starting point")
    numPartitions = _param("numPartitions", _INT, "gradients in a pass; by default one for each executor core")
    regionCol = _param("regionCol", _TEXT, "output column for the region with the largest share; none by default")
    usePosition = _param("usePosition", _FLAG, "whether scores include the position's factor")

    def __init__(self) -> None:
        super().__init__()
        defaults = param_values(Settings(), FeatureSpec.model_construct())
        self._setDefault(usePosition=True, **defaults)

    def setParams(self, **params: Any) -> Self:
        for name in params:
            if not self.hasParam(name):
                raise TypeError(f'There is no Param "{name}". {suggest(name, [param.name for param in self.params])}')
        return self._set(**params)


def optional(stage: LSPLMParams, name: str) -> Any:
    """A Param's value, or None. As in Spark, an empty column name means none."""
    value = stage.getOrDefault(name) if stage.isDefined(name) else None
    return None if value == "" else value


def param_values(settings: Settings, spec: FeatureSpec | None = None) -> dict[str, Any]:
    """The Params that stand for some settings and features."""
    sections = [(SETTINGS, settings)] + ([(FEATURES, spec)] if spec else [])
    values = {name: getattr(section, key) for keys, section in sections for name, key in keys.items()}
    return {name: value for name, value in values.items() if value is not None}


def settings_of(stage: LSPLMParams) -> Settings:
    return _section(Settings, SETTINGS, {name: optional(stage, name) for name in SETTINGS})


def spec_of(stage: LSPLMParams) -> FeatureSpec:
    values = {name: stage.getOrDefault(name) for name in FEATURES}
    if not (values["commonCols"] or values["ownCols"]):
        values["ownCols"] = [stage.getFeaturesCol()]
    return _section(FeatureSpec, FEATURES, values)


def _section(kind: type[Section], keys: dict[str, str], values: dict[str, Any]) -> Any:
    try:
        return kind.checked(**{keys[name]: value for name, value in values.items()})
    except InputError as error:
        names = {key: name for name, key in keys.items()}
        lines = (line.partition(": ") for line in str(error).splitlines())
        raise InputError("\n".join(names.get(key, key) + colon + rest for key, colon, rest in lines)) from None


def _add_accessors(name: str) -> None:
    suffix = name[0].upper() + name[1:]
    setattr(LSPLMParams, f"get{suffix}", lambda self: self.getOrDefault(name))
    setattr(LSPLMParams, f"set{suffix}", lambda self, value: self._set(**{name: value}))


for _name in dir(LSPLMParams):
    if isinstance(getattr(LSPLMParams, _name), Param):
        _add_accessors(_name)
