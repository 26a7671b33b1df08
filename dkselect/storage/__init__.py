"""Every input path, output and checkpoint, through fsspec."""

from dkselect.storage.location import Location

__all__ = ["Location"]
