"""A path or URL together with what is needed to open it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from dkselect.errors import DataError

# A password may hold "/" or "@" unescaped, so after "user:" everything up to the last "@" goes. What stands
# before the "@" of an Azure URL is a container.
_USERINFO = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)(?:(?!://)\S)*|(?<!abfs://)(?<!abfss://)[^\s/]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?((?:(?!::)[^\s'\"])*=(?:(?!::)[^\s'\"])*)")
_SECRET_NAMES = re.compile("key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` less the user, password and query of every URL in it, and less `secrets`."""
    text = _QUERY.sub(r"\1", _USERINFO.sub("", text))
    for secret in secrets:
        text = text.replace(secret, "***")
    return text


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The credentials among `settings` and in their URLs, which a library's error may quote on their own."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, list):
            yield from secrets_in({f"{name} {number}": item for number, item in enumerate(value)})
        elif isinstance(value, str):
            yield from _USERINFO.findall(value)
            # A secret with a "/" in it gets cut there, where a library takes it for a path.
            passwords = [part for info in _USERINFO.findall(value) for part in re.split("[:/@]", info)]
            named = [value] if _SECRET_NAMES.search(name) else []
            # Blanking a short word wherever it occurs would garble the message.
            yield from (word for word in (*named, *passwords) if len(word) >= 8)
            yield from (query for _, query in _QUERY.findall(value))


def _slashed(path: str) -> str:
    """With "/" between its parts, which Windows takes too, so that one separator serves every store."""
    return path.replace(os.sep, "/")


@dataclass(frozen=True)
class Location:
    """Picklable, so workers open it themselves. `str()` is safe to show and to store."""

    url: str = field(repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Self:
        """Local paths become absolute, since workers have working directories of their own."""
        url = os.fspath(path).removeprefix("file://").removeprefix("local://")
        if "://" not in url:
            return cls(_slashed(os.path.abspath(os.path.expanduser(url))))
        return cls(url.rstrip("/"), dict(storage_options or {}))

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> Any:
        return self._opened()[0]

    @property
    def path(self) -> str:
        """The path within `fs`."""
        return self.url if self.is_local else self._opened()[1]

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """Such as ".csv", in lower case."""
        return os.path.splitext(self.name)[1].lower()

    @property
    def protocol(self) -> str:
        """Of the store where the bytes lie, such as "s3"; "" for a local path."""
        scheme = (
            self.url.rpartition("::")[2].partition("://")[0] if "://" in self.url.rpartition("::")[2] else ""
        )
        return {"s3a": "s3", "gcs": "gs", "az": "abfs", "abfss": "abfs", "https": "http"}.get(scheme, scheme)

    @property
    def parent(self) -> Self:
        return replace(self, url=os.path.dirname(self.url))

    def resolved(self) -> Self:
        """With symbolic links followed, so that one place has one name."""
        return replace(self, url=_slashed(os.path.realpath(self.url))) if self.is_local else self

    def conceal(self, text: str) -> str:
        """`text`, such as a library's error, without this place's credentials."""
        return redact(text, secrets_in({"url": self.url, **self.storage_options}))

    def _opened(self) -> tuple[Any, str]:
        import fsspec

        if self.url.startswith(("s3://", "s3a://")) and _USERINFO.search(self.url):
            raise DataError(
                f"{self}: an S3 URL can't carry keys. Put them in storage_options or the environment."
            )

        if self.is_local:
            return fsspec.filesystem("file"), self.url
        try:
            return fsspec.url_to_fs(self.url, **self.storage_options)
        except (ImportError, ValueError) as error:
            raise DataError(f"{self} can't be opened: {self.conceal(str(error))}") from None

    def __truediv__(self, name: str) -> Self:
        # The token of a signed URL stays at its end.
        path, mark, query = self.url.partition("?") if self.protocol == "http" else (self.url, "", "")
        return replace(self, url=f"{path.removesuffix('/')}/{name}{mark}{query}")

    def __str__(self) -> str:
        return redact(self.url)
