"""What it means that an id is new, as ordinary weights.

A row has one value in a column of ids. So an effect of new values can go into the intercepts, if each value that
training saw takes it away again. A scorer needs no rule for it, and a value that the penalties removed is not new.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.model.artifact import Artifact


def with_effect_of_new_values(
    model: Artifact, place: int, effect: float, known: NDArray[np.int64], names: pa.StringArray
) -> Artifact:
    """`known` has all ids of that column that are not new, and `names` their readable names."""
    effects = model.training.new_values | {model.encoder.columns[place].name: effect}
    grown = replace(model.with_features(place, known, names), training=replace(model.training, new_values=effects))
    return _shifted(grown, place, effect)


def with_shift_of_all(model: Artifact, shift: float) -> Artifact:
    weights = model.weights.copy()
    weights[0, model.layout.experts] += np.float32(shift)
    training = replace(model.training, new_values_shift=model.training.new_values_shift + shift)
    return replace(model, weights=weights, training=training)


def without_effects_of_new_values(model: Artifact) -> Artifact:
    """With the weights that the optimiser found."""
    for name, effect in model.training.new_values.items():
        model = _shifted(model, list(model.encoder.by_name).index(name), -effect)
    model = with_shift_of_all(model, -model.training.new_values_shift)
    return replace(model, training=replace(model.training, new_values={}))


def _shifted(model: Artifact, place: int, effect: float) -> Artifact:
    """The values of that column that the model holds keep their scores."""
    weights = model.weights.copy()
    weights[0, model.layout.experts] += np.float32(effect)
    weights[1:][model.columns[1:] == place, model.layout.linear] -= np.float32(effect)
    return replace(model, weights=weights)
