"""Reading a LIBSVM file with scikit-learn, into the columns that Spark's reader gives."""

import io
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from lsplm_spark.engines.interface import BATCH_ROWS
from lsplm_spark.features.values.records import VECTOR

_SIZE = 2**31 - 1  # of every vector, whichever indices its file has


def libsvm_schema(lines: list[str]) -> pa.Schema:
    has_queries = any("qid:" in line for line in lines)
    return pa.schema({"label": pa.float64(), "features": VECTOR} | ({"qid": pa.int64()} if has_queries else {}))


def read_libsvm(lines: Iterator[str], schema: pa.Schema, first_index: int) -> Iterator[pa.RecordBatch]:
    """A vector's indices count from 0, so a file that has an index below `first_index` gives negative ones."""
    from sklearn.datasets import load_svmlight_file  # it takes a second to import, and few logs need it

    while text := "".join(islice(lines, BATCH_ROWS)):
        matrix, labels, queries = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
        indices, values = (
            pa.ListArray.from_arrays(matrix.indptr, each) for each in (matrix.indices - first_index, matrix.data)
        )
        sparse = [
            np.zeros(len(labels), np.int8),
            np.full(len(labels), _SIZE, np.int32),
            indices.cast(VECTOR["indices"].type),
            values,
        ]
        columns = [labels, pa.StructArray.from_arrays(sparse, fields=list(VECTOR)), queries]
        yield pa.record_batch(columns[: len(schema)], schema=schema)
