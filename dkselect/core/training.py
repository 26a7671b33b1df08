"""How a run went."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkselect.core.stats import freeze


@dataclass(frozen=True)
class Training:
    """How a run went; shared by all its models.

    n_rows, n_skipped: rows used, and rows left out as invalid.
    passes: times the input was gone through, those before a resume included.
    mean, std: (n_features,) of the rows used, in the data's own units (of unit vectors under cosine).
    notes: sentences for the user on what was read, left out or cut short.
    settings: the options that decide the result, as plain JSON values.
    identity: a digest of the input, or None if it has none.
    input: its path without credentials, or None.
    stores: the files and folders behind an input that is no path. They are not saved.
    """

    n_rows: int
    n_skipped: int
    passes: int
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    resumed: bool = False
    notes: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    identity: str | None = None
    input: str | None = None
    stores: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        freeze(self.mean, self.std)
