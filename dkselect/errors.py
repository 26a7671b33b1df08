"""The errors a caller may branch on. Each message is one line: what was found, where, and what to do."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dkselect.jobs.outcome import Outcome


class DkselectError(Exception):
    """Base of every error that dkselect raises on purpose."""


class OptionError(DkselectError, ValueError):
    """An option has a value that no data could make right."""


class DataError(DkselectError, ValueError):
    """The input or the output path is unusable; retrying won't help."""


class InvalidRowsError(DataError):
    """Some rows have missing values, and `missing` does not allow for that."""


class ClusterError(DkselectError, RuntimeError):
    """The Dask cluster is unreachable, empty or unfit; a retry may help."""


class StorageError(DkselectError, OSError):
    """A store failed or is in use by another job; a retry may help."""


class GateError(DkselectError):
    """A job ran to its end, but failed a gate, so it published no labels."""

    outcome: "Outcome"
    """What the job found, and what it wrote."""

    def __init__(self, message: str, outcome: "Outcome") -> None:
        super().__init__(message, outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return self.args[0]
