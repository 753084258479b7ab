"""Reading a Parquet file from the bytes that a `Location` gives."""

import pyarrow as pa
import pyarrow.parquet as pq


def read_parquet(content: bytes) -> pa.Table:
    # One of Arrow's threads may be the last to let go of `content`. If Python is ending by then, the process aborts.
    return pq.ParquetFile(pa.BufferReader(content), pre_buffer=False).read(use_threads=False)
