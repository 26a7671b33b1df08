"""The portraits of a run's models, in its files."""

from collections.abc import Mapping
from typing import Any

from dkselect.describing.description import Description
from dkselect.report.view import Portrait, Projection
from dkselect.storage.records import Record, under


def stored(portrait: Portrait, k: int, *, chosen: bool) -> Record:
    """The arrays. The description goes beside the model's entry in result.json."""
    arrays = {} if portrait.map is None else {f"map_{k}": portrait.map}
    parts = vars(portrait.projection) if portrait.projection else {}
    return arrays | {_prefix(k, chosen) + name: array for name, array in parts.items()}


def loaded(entry: Mapping[str, Any], arrays: Record, k: int, *, chosen: bool) -> Portrait:
    parts, described = under(_prefix(k, chosen), arrays), entry.get("description")
    return Portrait(
        Projection(**parts) if parts else None, arrays.get(f"map_{k}"), described and Description(described)
    )


def _prefix(k: int, chosen: bool) -> str:
    return "portrait_" if chosen else f"portrait{k}_"
