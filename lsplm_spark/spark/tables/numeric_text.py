"""Telling numbers from ids in columns of text."""

import re

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.casts import UNKNOWN
from lsplm_spark.spark.names import named

_PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)"
NUMBER = rf"(?i)^\s*({'|'.join([_PLAIN, *map(re.escape, UNKNOWN)])})\s*$"
# Such as 3.5, $1,250.75, 1.250,75 € or 3.5 kg.
_DECIMAL = r"^\s*[-+]?\p{Sc}?\h*(\d{1,3}([\h,.]\d{3})+|\d*)[.,]\d+\h*([\p{Sc}%]|\p{L}{1,3})?\s*$"
_MOSTLY = 0.9


def find_numeric(frame: DataFrame, names: list[str]) -> list[str]:
    """The text columns that hold nothing but numbers, some with a decimal point.

    One that comes close is refused: read as ids, it would make a poorer model and nobody would know.
    """
    texts = [name for name in names if frame.schema[name].dataType == T.StringType()]
    if not texts:
        return []
    checks = []
    for column in map(named, texts):
        number, decimal = column.rlike(NUMBER), column.rlike(_DECIMAL)
        has_decimals = F.max(decimal | (number & column.contains(".")))
        checks.append(F.struct(has_decimals, F.avg((number | decimal).cast("int")), F.min(F.when(~number, column))))
    numeric = []
    for name, (has_decimals, share, stray) in zip(texts, frame.agg(*checks).collect()[0], strict=True):
        if has_decimals and stray is None:
            numeric.append(name)
        elif has_decimals and share >= _MOSTLY:
            raise InputError(
                f'Column "{name}" looks numeric but holds {stray[:50]!r}. Write numbers as 1234.5 and leave '
                "unknown ones empty. If it holds ids, list it in data.ids."
            )
    return numeric
