"""A path or URL together with what is needed to open it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import fsspec


@dataclass(frozen=True)
class Location:
    """Picklable, so workers open it themselves. `str()` is safe to show and to store."""

    url: str = field(repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Self:
        """Local paths become absolute, since workers have working directories of their own."""
        url = os.fspath(path)
        if "://" not in url:
            return cls(os.path.abspath(os.path.expanduser(url)))
        return cls(url.rstrip("/"), dict(storage_options or {}))

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> Any:
        return fsspec.url_to_fs(self.url, **self.storage_options)[0]

    @property
    def path(self) -> str:
        """The path within `fs`."""
        return fsspec.url_to_fs(self.url, **self.storage_options)[1]

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url
