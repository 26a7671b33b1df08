"""What the command says on stderr: plain lines, each once, with no credential in them."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET_NAMES = re.compile("key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)


class Messages:
    def __init__(self) -> None:
        self.quiet = False
        self.shown: set[str] = set()
        self._secrets: list[str] = []

    def conceal(self, storage_options: Mapping[str, Any]) -> None:
        """A storage library's error may quote the value that it objects to."""
        for name, value in storage_options.items():
            if isinstance(value, Mapping):
                self.conceal(value)
            elif isinstance(value, str) and len(value) >= 8 and _SECRET_NAMES.search(name):
                self._secrets.append(value)

    def line(self, text: str) -> None:
        from dkselect.storage import redact  # Too heavy for --help.

        text = redact(text)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        # Names from the data must not be able to break the line or steer the terminal.
        text = "".join(each if each.isprintable() else " " for each in text)
        print(text, file=sys.stderr, flush=True)

    def error(self, text: str) -> None:
        self.line(f"dkselect: {text}")

    def tell(self, text: str) -> None:
        if not self.quiet:
            self.line(text)

    def notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            if not self.quiet:
                self.warning(note)

    def warning(self, message: Warning | str, *origin: object, **more: object) -> None:
        """Stands in for `warnings.showwarning`."""
        if str(message) not in self.shown:
            self.shown.add(str(message))
            self.line(f"Note: {message}")
