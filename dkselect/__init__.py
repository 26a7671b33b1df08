"""How many clusters does this data have, and what are they?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dkselect.errors import ClusterError, DataError, DkselectError, GateError, OptionError, StorageError

if TYPE_CHECKING:
    from dkselect import jobs
    from dkselect.api import convert, fit, select_k
    from dkselect.describing.description import Description
    from dkselect.estimator import KMeans as KMeans
    from dkselect.results.loading import load
    from dkselect.results.model import Model
    from dkselect.results.selection import Selection

__version__ = "0.1.0"

# KMeans is left out so that `import *` works without scikit-learn.
__all__ = [
    "ClusterError",
    "DataError",
    "Description",
    "DkselectError",
    "GateError",
    "Model",
    "OptionError",
    "Selection",
    "StorageError",
    "convert",
    "fit",
    "jobs",
    "load",
    "select_k",
]

# Imported on first use, which keeps `dkselect --help` clear of NumPy, numba and Dask.
_HOMES = {
    "Description": "describing.description",
    "KMeans": "estimator",
    "Model": "results.model",
    "Selection": "results.selection",
    "convert": "api",
    "fit": "api",
    "load": "results.loading",
    "select_k": "api",
}


def __getattr__(name: str) -> Any:
    if name == "jobs":
        return import_module("dkselect.jobs")
    if name not in _HOMES:
        raise AttributeError(f"module 'dkselect' has no attribute {name!r}")
    return getattr(import_module(f"dkselect.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "KMeans", "__version__"]
