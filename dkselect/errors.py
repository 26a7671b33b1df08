"""The errors a caller may branch on. Each message is one line: what was found, where, and what to do."""


class DkselectError(Exception):
    """Base of every error that dkselect raises on purpose."""


class OptionError(DkselectError, ValueError):
    """An option has a value that no data could make right."""


class DataError(DkselectError, ValueError):
    """The input or the output path is unusable; retrying won't help."""


class ClusterError(DkselectError, RuntimeError):
    """The Dask cluster is unreachable, empty or unfit; a retry may help."""


class StorageError(DkselectError, OSError):
    """A store failed or is in use by another job; a retry may help."""
