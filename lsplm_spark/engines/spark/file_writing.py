"""Writing a frame to a folder of files."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.engines.files.formats import DELIMITED, TEXT_FORMATS
from lsplm_spark.engines.spark.columns import named
from lsplm_spark.engines.spark.session import MODERN_TIMES, with_settings

# Spark's own formats end at milliseconds, and a time that is cut short no longer joins with its source.
_MOMENT = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_TIMES = {"timestampFormat": f"{_MOMENT}XXX", "timestampNTZFormat": _MOMENT}


def write_files(frame: DataFrame, folder: str, format: str, packed: bool) -> None:
    if format not in TEXT_FORMATS:
        frame.write.format(format).save(folder)
        return
    options = _TIMES | {"compression": "gzip" if packed else "none"}
    if format in DELIMITED:
        options |= {"header": "true", "sep": "\t" if format == "tsv" else ",", "escape": '"'}
        options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
        frame = frame.select([_as_cell(field).alias(field.name) for field in frame.schema])
    with with_settings(frame.sparkSession, MODERN_TIMES):
        frame.coalesce(1).write.options(**options).format("csv" if format in DELIMITED else format).save(folder)


def _as_cell(field: T.StructField) -> Column:
    """Bytes become text, and nested values JSON."""
    column = named(field.name)
    if isinstance(field.dataType, T.AtomicType):
        return column.cast("string") if isinstance(field.dataType, T.BinaryType) else column
    return F.get_json_object(F.to_json(F.struct(column.alias("v")), _TIMES), "$.v")
