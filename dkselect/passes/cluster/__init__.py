"""Running graphs on a Dask cluster, whose workers may come, go or be unfit."""

from dkselect.passes.cluster.connection import connect
from dkselect.passes.cluster.executor import Cluster

__all__ = ["Cluster", "connect"]
