"""Numbers as a European spreadsheet saves them: 1.250,75."""

import logging
import re
from dataclasses import dataclass

from lsplm_spark.errors import InputError
from lsplm_spark.features.summaries.survey import NO_NUMBER

log = logging.getLogger(__name__)

THOUSANDS = ". \u00a0\u202f"
EUROPEAN = rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{THOUSANDS}]\d{{3}})+)(,\d+([eE][-+]?\d+)?)?$"
_ENGLISH = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+([eE][-+]?\d+)?)?$"
# An engine finds out which of these every value of a column matches, and which some value does.
OF_EVERY = {"european": f"{EUROPEAN}|{NO_NUMBER}", "english": rf"{_ENGLISH}|^[\d\s]+$|{NO_NUMBER}"}
OF_SOME = {"marked": "[.,]", "whole": r"^[-+]?\d+$"}


@dataclass(frozen=True)
class DecimalMarks:
    european: list[str]  # the columns to rewrite with a decimal point
    unclear: dict[str, InputError]  # those to refuse if they are read

    @classmethod
    def of(cls, facts: dict[str, dict[str, bool | None]], separator: str) -> "DecimalMarks":
        """A column is rewritten if it holds nothing but such numbers, and one of them cannot be English.

        One that could be either, as 1,250 or 1.250, follows the other columns of a file with semicolons. If those do
        not settle it, a comma is later refused as no number, and a point among whole numbers is refused here.
        """
        european = [name for name, found in facts.items() if found["european"] and not found["english"]]
        english = [name for name, found in facts.items() if found["english"] and not found["european"]]
        either = [name for name, found in facts.items() if found["european"] and found["english"] and found["marked"]]
        unclear = {}
        if separator == ";" and european and not english:
            european += either
        elif separator == ";" and bool(european) == bool(english):
            unclear = {name: _unclear(name) for name in either if facts[name]["whole"]}
        if european:
            log.info("Reading decimal commas in %s.", ", ".join(f'"{name}"' for name in european))
        return cls(european, unclear)


def may_have_decimal_commas(start: str, separator: str) -> bool:
    """Finding out takes a read. A file with tabs is spared that, unless its start has such a number."""
    return separator == ";" or (separator == "\t" and bool(re.search(r"\d,\d", start)))


def _unclear(name: str) -> InputError:
    cause = f'Column "{name}" holds numbers such as 1.250 or 1,250, and nothing in the file says which mark is decimal.'
    return InputError(f"{cause} Save it without marks between thousands, or with commas between fields.")
