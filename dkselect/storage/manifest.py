"""The file that says an output is complete, what made it, and which files it has."""

import json
from enum import Enum
from typing import Any

from dkselect.errors import DataError
from dkselect.storage import files
from dkselect.storage.location import Location

# An output declares the lowest version that reads it rightly.
FORMAT, VERSION = "dkselect", 2
RUN, DATASET = "result.json", "_dkselect.json"
"""The manifests of a run, and of a folder of labels or a converted store."""
BESIDE = ".dkselect.json"
"""What is added to the name of an output that is one file, to name its manifest."""

Manifest = dict[str, Any]


class Kind(Enum):
    """An output is only ever replaced by one of its own kind."""

    RUN = "a run"
    LABELS = "labels"
    STORE = "a converted store"
    PAGE = "a page"

    @classmethod
    def of(cls, manifest: Manifest) -> "Kind":
        signs = {"models": cls.RUN, "n_features": cls.STORE, "page": cls.PAGE}
        return next((kind for key, kind in signs.items() if key in manifest), cls.LABELS)


def read_manifest(file: Location) -> Manifest | None:
    """None if `file` is absent or not a manifest of dkselect's."""
    with files.explained(file.parent, "read"):
        content = files.read(file)
    try:
        manifest = json.loads(content or b"")
    except ValueError:
        return None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        return None
    version = manifest.get("format_version")
    if version not in range(1, VERSION + 1):
        raise DataError(
            f"{file.parent} has format version {version}, but this dkselect reads only up to version "
            f"{VERSION}. Upgrade dkselect."
        )
    return manifest if isinstance(manifest.get("files"), dict) else None
