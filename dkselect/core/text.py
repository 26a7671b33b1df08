"""Users' names and values in messages."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

_MOST_LISTED = 30
_SECRET = re.compile(
    r"(^|_)((api|access|auth|private|secret|license|licence|ssh|signing|encryption|session|stripe)_?key|secret|token"
    r"|password|credentials?|ssn|passport|national|tax|citizen|aadhaar|social_security|drivers?_licen[cs]e)(_|id$|$)"
)


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that it can't steer a terminal or break a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def quoted(text: str) -> str:
    """A cell or a line of a file, short and in quotes."""
    text = text.strip()
    return f'"{printable(text[:60])}{"..." * (len(text) > 60)}"'


def listed(names: Iterable[str]) -> str:
    shown = [name or "the unnamed column" for name in names]
    more = f" and {len(shown) - _MOST_LISTED:,} more" if len(shown) > _MOST_LISTED else ""
    return (", ".join(shown[:_MOST_LISTED]) or "none") + more


def unknown(
    title: str, kind: str, missing: Sequence[str], known: Iterable[str], taken: Collection[str] = ()
) -> str:
    """That `title` lacks the names `missing`, with the nearest of `known` that isn't `taken` already."""
    known = list(known)
    spare = {name.casefold(): name for name in known if name not in taken}
    near = get_close_matches(str(missing[0]).casefold(), spare, 1)
    hint = f' Did you mean "{spare[near[0]]}"?' if near else ""
    lacking = listed(f'"{name}"' for name in missing)
    return f"{title} has no {kind} {lacking}.{hint} It has: {listed(known)}."


def is_secret(name: str) -> bool:
    """Whether a column's name says that its values grant access, or identify a person to the state."""
    return bool(_SECRET.search("_".join(re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)).lower()))


def called(names: Sequence[str] | None, features: Iterable[int]) -> str:
    """Some features, by name if they have any."""
    return listed(names[index] if names else f"feature {index}" for index in features)
