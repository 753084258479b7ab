"""What a sample of a column looks like, for the guesses of `lsplm init`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.features.casts import as_numbers
from lsplm_spark.features.evidence import Evidence
from lsplm_spark.features.survey import Numbers
from lsplm_spark.features.times import DAY_AND_HOUR

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATED = (
    r"(?i)^((19|20)\d\d(-\d\d-\d\d|(0[1-9]|1[0-2])[0-3]\d$)"
    rf"|(\d\d?[ -]{_MONTH}|{_MONTH} \d\d?,?|\d\d?[./]\d\d?)[ ./-](19|20)\d\d)"
)
# How a time may be written, as `features.times` names it. The numbers are the years 2001 to 2033.
_TIMES = {
    "iso": r"^(19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[-+]\d\d:?\d\d))?$",
    "%y%m%d%H": DAY_AND_HOUR,
    "seconds": r"^1\d{9}(\.\d+)?$",
    "milliseconds": r"^1\d{12}$",
}


@dataclass(frozen=True)
class Profile:
    rows: int
    filled: int
    distinct: int
    numbers: Numbers
    spelt_as_id: bool  # with a leading zero, or too long for a double
    dated: bool
    piped: bool
    common: bool  # constant within each session
    written: str | None  # if every value could be a time
    evidence: Evidence

    @classmethod
    def of(cls, text: pa.StringArray, sessions: pa.Array, clicked: NDArray[np.bool_]) -> "Profile":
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
        counts = len(text), len(text) - text.null_count, len(coded.dictionary)
        fits = (
            name for name, form in _TIMES.items() if pc.all(pc.match_substring_regex(coded.dictionary, form)).as_py()
        )
        numbers, codes = Numbers.of(text, ""), coded.indices.fill_null(-1).to_numpy().astype(np.int64) + 1
        evidence = Evidence.of(codes, None if numbers.stray else as_numbers(text, ""), clicked)
        flags = spelt_as_id.any(), dated.all() and dated.any(), piped.any(), common
        return cls(*counts, numbers, *flags, next(fits, None), evidence)
