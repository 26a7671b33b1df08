"""What `Model.describe` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Records = list[dict[str, Any]]
NUMBERS = ("mean", "q25", "median", "q75", "share_of_total")
_SHARES = ("share", "overall_share")


@dataclass(frozen=True, repr=False)
class Description:
    """Each cluster's rows, summed up. Weights play no part, and invalid rows are left out."""

    values: dict[str, Any]
    """All of it as strict JSON values, with a list of records for each frame."""

    @property
    def sizes(self) -> dict[int, int]:
        """The rows of each cluster."""
        return dict(zip(self.values["cluster_ids"], self.values["sizes"], strict=True))

    @property
    def numbers(self) -> "pd.DataFrame":
        """A row for each cluster and numeric column: `mean`, `q25`, `median`, `q75` and `share_of_total`."""
        return self._frame("numbers", ["cluster", "column", *NUMBERS]).astype(dict.fromkeys(NUMBERS, float))

    @property
    def categories(self) -> "pd.DataFrame":
        """A row for each cluster, column and `value`: its `share` there, and its `overall_share`."""
        return self._frame("categories", ["cluster", "column", "value", *_SHARES])

    @property
    def keywords(self) -> dict[int, list[str]]:
        """Each cluster's most telling words, best first; empty unless a column holds free text."""
        return {int(cluster): list(words) for cluster, words in self.values["keywords"].items()}

    @property
    def examples(self) -> "pd.DataFrame":
        """The distinct rows nearest each centre: `cluster`, `distance`, the ids and the columns described."""
        return self._frame("examples", self.values["example_columns"])

    def to_dict(self) -> dict[str, Any]:
        """What `dkselect describe --json` prints."""
        return dict(self.values)

    def __repr__(self) -> str:
        return f"Description(k={len(self.sizes)}, n_rows={sum(self.sizes.values())})"

    def _frame(self, name: str, columns: list[str]) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.values[name], columns=columns)
