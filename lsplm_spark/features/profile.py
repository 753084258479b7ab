"""What a sample of a column looks like, for the guesses of `lsplm init`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.features.survey import Numbers

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATED = (
    r"(?i)^((19|20)\d\d(-\d\d-\d\d|(0[1-9]|1[0-2])[0-3]\d$)"
    rf"|(\d\d?[ -]{_MONTH}|{_MONTH} \d\d?,?|\d\d?[./]\d\d?)[ ./-](19|20)\d\d)"
)


@dataclass(frozen=True)
class Profile:
    filled: int
    distinct: int
    numbers: Numbers
    spelt_as_id: bool  # with a leading zero, or too long for a double
    dated: bool
    piped: bool
    common: bool  # constant within each session

    @classmethod
    def of(cls, text: pa.StringArray, sessions: pa.Array) -> "Profile":
        coded = text.dictionary_encode()
        spelt_as_id, dated, piped = (
            pc.match_substring_regex(coded.dictionary, pattern).to_numpy(zero_copy_only=False)
            for pattern in (r"^0\d|^-?\d{16}", _DATED, r"\|")
        )
        session = sessions.dictionary_encode().indices.fill_null(-1).to_numpy()
        values, session = coded.indices.fill_null(-1).to_numpy()[session >= 0], session[session >= 0]
        latest = np.zeros(session.max(initial=-1) + 1, values.dtype)
        latest[session] = values
        common = len(session) > len(latest) and bool((latest[session] == values).all())
        counts = len(text) - text.null_count, len(coded.dictionary)
        return cls(*counts, Numbers.of(text, ""), spelt_as_id.any(), dated.all() and dated.any(), piped.any(), common)
