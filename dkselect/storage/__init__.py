"""Every input path, output and checkpoint, through fsspec."""

from dkselect.storage.checkpoint import Checkpoint
from dkselect.storage.location import Location, redact
from dkselect.storage.retry import is_transient, retrying

__all__ = ["Checkpoint", "Location", "is_transient", "redact", "retrying"]
