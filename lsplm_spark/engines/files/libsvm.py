"""Parsing LIBSVM text with scikit-learn, into the columns that Spark's reader gives."""

import io

import numpy as np
import pyarrow as pa

from lsplm_spark.features.values.records import VECTOR

_SIZE = 2**31 - 1  # of every vector, whichever indices its file has


def libsvm_schema(text: str) -> pa.Schema:
    return pa.schema({"label": pa.float64(), "features": VECTOR} | ({"qid": pa.int64()} if "qid:" in text else {}))


def parse_libsvm(text: str, schema: pa.Schema, is_zero_based: bool) -> tuple[pa.Table, bool]:
    """The rows, and whether they have the index 0 although they were taken to count from 1."""
    from sklearn.datasets import load_svmlight_file  # it takes a second to import, and few logs need it

    matrix, labels, queries = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True, query_id=True)
    indices = matrix.indices.astype(np.int32) - (not is_zero_based)
    lists = [pa.ListArray.from_arrays(matrix.indptr, each) for each in (indices, matrix.data)]
    is_dense, sizes = np.zeros(len(labels), np.int8), np.full(len(labels), _SIZE, np.int32)
    columns = [labels, pa.StructArray.from_arrays([is_dense, sizes, *lists], fields=list(VECTOR)), queries]
    return pa.table(columns[: len(schema)], schema=schema), bool((indices < 0).any())
