"""Fields of structs, named with dots: `context.os`. A column whose own name holds the dots comes first."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def spelt(name: str, present: Iterable[Any]) -> Any | None:
    """The name as `present` has it, in whichever letter case."""
    matches = [other for other in present if str(other).strip().lower() == name.strip().lower()]
    return name if name in matches else next(iter(matches), None)


def field_paths(wanted: Iterable[str], present: Iterable[Any]) -> dict[str, tuple[Any, list[str]]]:
    """For each name that means a field, its column and the steps from there."""
    paths, present = {}, list(present)
    for name in wanted:
        if "." in name and spelt(name, present) is None:
            steps = name.split(".")
            for cut in range(1, len(steps)):
                if (column := spelt(".".join(steps[:cut]), present)) is not None:
                    paths[name] = column, steps[cut:]
    return paths


def arrow_field(values: pa.Array, steps: list[str]) -> pa.Array | None:
    """None if there is no such field."""
    for step in steps:
        if pa.types.is_struct(values.type) and (name := spelt(step, (field.name for field in values.type))):
            values = pc.struct_field(values, [values.type.get_field_index(name)])
        elif pa.types.is_map(values.type) and pa.types.is_string(values.type.key_type):
            values = pc.map_lookup(values, step, "last")
        elif not pa.types.is_null(values.type):
            return None
    return values


def python_field(value: Any, steps: list[str]) -> Any:
    """As in JSON, an absent field is null."""
    for step in steps:
        value = value.asDict() if hasattr(value, "asDict") else value  # one of Spark's rows
        if not isinstance(value, Mapping):
            if value is None or value != value:
                return None
            raise TypeError(f"{type(value).__name__} has no field {step}")
        value = value.get(spelt(step, value))
    return value
