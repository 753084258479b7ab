"""The encoding of text files, for Spark and for our own look at their first lines."""

import codecs
import re

from pyspark.sql import SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.spark.hadoop import first_bytes

_HEAD = 2**17 - 1  # bytes; Python's CSV reader takes no longer field
_IN_JAVA = {f"cp{page}": f"MS{page}" for page in (874, 932, 949, 950)}  # Python means Microsoft's pages, Java IBM's


def encoding_of(options: dict[str, str]) -> str:
    """As Python names it."""
    try:
        return codecs.lookup(options.get("encoding", options.get("charset", "utf-8"))).name
    except LookupError as error:
        raise InputError(f"data.options: {error}. Name one such as UTF-8, UTF-16 or cp1252.") from None


def with_encoding(spark: SparkSession, options: dict[str, str]) -> dict[str, str]:
    """The options with which Spark reads the encoding that they name."""
    if not {"encoding", "charset"} & set(options):
        return options
    spark.conf.set("spark.sql.legacy.javaCharsets", "true")  # or Spark 4 takes seven encodings only
    name = encoding_of(options)
    in_java = _IN_JAVA.get(name) or re.sub(r"-sig$|-(?=[lb]e$)|(?<=^mac)-", "", name)
    return {key: value for key, value in options.items() if key != "charset"} | {"encoding": in_java}


def is_wide(options: dict[str, str]) -> bool:
    """Whether a line's end is more than one byte. Spark must then read each file whole."""
    return encoding_of(options).startswith(("utf-16", "utf-32"))


def not_text(file: str, encoding: str) -> InputError:
    remedy = "Save it as UTF-8, or set data.options.encoding, as to UTF-16 or cp1252."
    return InputError(f"{file} is not {encoding.upper()} text. {remedy}")


def first_lines(spark: SparkSession, file: str, options: dict[str, str]) -> str:
    head, encoding = first_bytes(spark, file, _HEAD), encoding_of(options)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head).lstrip("\ufeff")
    except UnicodeError:
        raise not_text(file, encoding) from None
    if "\0" in text[:100]:
        raise not_text(file, encoding)
    return (text.rpartition("\n")[0] or text) if len(head) == _HEAD else text  # without the row that was cut
