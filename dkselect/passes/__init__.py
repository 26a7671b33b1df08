"""The one distributed primitive: map over row blocks, and merge the results in a fixed tree."""

from dkselect.passes.dataset import Dataset
from dkselect.passes.runner import Runner

__all__ = ["Dataset", "Runner"]
