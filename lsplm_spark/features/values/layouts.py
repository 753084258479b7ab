"""Arrow has several layouts for the same values, and Polars and pandas use the rarer ones. We compute on one."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TEXTS = pa.large_string(), pa.string_view()
_BYTES = pa.large_binary(), pa.binary_view()
_RARE = {kind.id for kind in (*_TEXTS, *_BYTES, pa.list_view(pa.null()), pa.large_list_view(pa.null()))}


def in_plain_layout(values: pa.Array) -> pa.Array:
    """Without dictionaries, views and extension types, at any depth."""
    kind = values.type
    if _is_plain(kind):
        return values
    if pa.types.is_dictionary(kind):
        return in_plain_layout(values.dictionary).take(values.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _of_extension(values)
    if kind in _TEXTS or kind in _BYTES:
        return values.cast(pa.string() if kind in _TEXTS else pa.binary())
    if pa.types.is_struct(kind):
        fields = [in_plain_layout(field) for field in values.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in kind], mask=values.is_null())
    if pa.types.is_map(kind):
        entries = in_plain_layout(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        return pa.MapArray.from_arrays(_offsets(entries), *entries.flatten().flatten())
    return pa.ListArray.from_arrays(_offsets(values), in_plain_layout(values.flatten()))


def uuids_as_text(values: pa.Array) -> pa.StringArray:
    return pa.array([each and str(UUID(bytes=each)) for each in values.to_pylist()], pa.string())


def _is_plain(kind: pa.DataType) -> bool:
    if kind.id in _RARE or isinstance(kind, pa.BaseExtensionType | pa.DictionaryType):
        return False
    return not kind.num_fields or all(_is_plain(kind.field(place).type) for place in range(kind.num_fields))


def _offsets(lists: pa.Array) -> pa.Array:
    """Into the flattened elements. A null offset stands for a null row."""
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.array(offsets, mask=np.append(lists.is_null().to_numpy(zero_copy_only=False), False))


def _of_extension(values: pa.ExtensionArray) -> pa.Array:
    name = values.type.extension_name
    if name == "arrow.bool8":
        return values.storage.cast(pa.bool_())
    if name == "arrow.uuid":
        return uuids_as_text(values.storage)
    if name.startswith("pandas."):  # intervals and periods, spelt as pandas writes them to a CSV file
        texts = list(map(str, values.type.to_pandas_dtype().__from_arrow__(values.drop_null())))
        return pc.replace_with_mask(pa.nulls(len(values), pa.string()), values.is_valid(), pa.array(texts, pa.string()))
    return in_plain_layout(values.storage)
