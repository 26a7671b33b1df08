"""What the command says on stderr: plain lines, each once, with no credential in them."""

import sys
from collections.abc import Iterable
from typing import Any

from dkselect.core.text import printable


class Messages:
    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self.shown: set[str] = set()

    @property
    def quiet(self) -> bool:
        return self.arguments.get("quiet", False)

    def line(self, text: str) -> None:
        from dkselect.storage.location import redact, secrets_in  # Too heavy for --help.

        print(printable(redact(text, secrets_in(self.arguments))), file=sys.stderr, flush=True)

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
