"""A model's weights and report, for a notebook."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from lsplm_spark.errors import InputError
from lsplm_spark.location import Location
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.store.versions import REPORT_PAGE


@dataclass(frozen=True, repr=False)
class Report:
    html: str

    @classmethod
    def of(cls, page: bytes | None) -> "Report":
        if page is None:
            raise InputError(
                "This model has no report. Train it with `lsplm train`, or with LocalClassifier on a table."
            )
        return cls(page.decode())

    def _repr_html_(self) -> str:
        """In a frame, or its style sheet would change the notebook's."""
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width: 100%; height: 800px; border: 0"></iframe>'


def read_page(folder: Location) -> bytes | None:
    return (folder / REPORT_PAGE).read() if (folder / REPORT_PAGE).exists() else None


def weights_table(model: Artifact) -> pd.DataFrame:
    """A row for the intercepts, and one for each feature that was kept."""
    layout = model.layout
    names = list(model.encoder.by_name)
    parts = [f"{part}_{region}" for part in ("gate", "expert") for region in range(layout.regions)]
    table = pd.DataFrame(
        model.weights.copy(), columns=parts + ["shared"] * layout.shared + ["position"] * layout.position
    )
    table.insert(0, "column", [None, *(names[place] for place in model.columns[1:])])
    table.insert(1, "feature", ["(intercept)", *map(model.feature_name, range(1, len(table)))])
    return table
