"""Writing a frame to a folder of files."""

from pyspark.sql import DataFrame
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
        binary = [field.name for field in frame.schema if isinstance(field.dataType, T.BinaryType)]
        frame = frame.withColumns({name: named(name).cast("string") for name in binary})
        nested = [field.name for field in frame.schema if not isinstance(field.dataType, T.AtomicType)]
        wrapped = {name: F.to_json(F.struct(named(name).alias("v")), _TIMES) for name in nested}
        frame = frame.withColumns({name: F.get_json_object(text, "$.v") for name, text in wrapped.items()})
    with with_settings(frame.sparkSession, MODERN_TIMES):
        frame.coalesce(1).write.options(**options).format("csv" if format in DELIMITED else format).save(folder)
