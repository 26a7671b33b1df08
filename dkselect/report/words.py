"""Numbers and names as every renderer writes them. Our own words are ASCII, so that any log can hold them."""

import math
from collections.abc import Sequence

import numpy as np

from dkselect.core.text import printable
from dkselect.report.view import View

CRITERIA = {
    "auto": "auto",
    "elbow": "elbow",
    "pham": "f(K)",
    "silhouette": "simplified silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "bic": "BIC",
    "gap": "gap",
}
_LONGEST_NAME = 48


def feature(view: View, index: int) -> str:
    schema = view.schema
    name = schema.feature_names[index] if schema.feature_names else str(index)
    # A bare number would be taken for a value.
    kind = schema.feature_dim if isinstance(schema.feature_dim, str) else "feature"
    return short(f"{kind} {name}" if name.isdigit() else name)


def short(text: object) -> str:
    name, half = printable(text), _LONGEST_NAME // 2
    # Long names tend to differ at their ends.
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 3]}...{name[-half:]}"


def number(value: float, resolution: float = 0.0) -> str:
    """`value` down to the leading digit of `resolution`; to four significant digits if that is 0."""
    if not math.isfinite(value):
        return "-"
    if value == 0 and not resolution:
        return "0"
    last = math.floor(math.log10(resolution or abs(value) / 1000) + 1e-9)
    if -7 <= last <= 6 and abs(value) < 1e15:
        return f"{value:z,.{max(-last, 0)}f}"
    if abs(value) < 10.0**last / 2:
        return "0"
    return f"{value:.{min(max(math.floor(math.log10(abs(value))) - last, 0), 15)}e}"


def size(value: float) -> str:
    """A count of rows, or a sum of weights."""
    return f"{value:,}" if isinstance(value, int | np.integer) else number(value)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def ranges(ks: Sequence[int], most: int = 8) -> str:
    """Increasing whole numbers, such as "2, 3, 5-9"."""
    runs = np.split(np.asarray(ks), np.flatnonzero(np.diff(ks) != 1) + 1)
    parts = [part for run in runs for part in ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run))]
    return ", ".join(parts[:most] + ["..."] * (len(parts) > most))


def size_unit(view: View) -> str:
    return "rows" if view.sizes.dtype.kind in "iu" else "weight"


def status(view: View) -> str:
    return view.sweep.verdict.status.replace("_", " ") if view.sweep else ""


def facts(view: View) -> list[str]:
    """What was clustered, in a few phrases."""
    if not view.n_rows:
        return ["given centres", counted(view.n_features, "feature")]
    phrases = [counted(view.n_rows, "row")]
    if view.training.n_skipped:
        phrases.append(f"{view.training.n_skipped:,} skipped")
    phrases.append(counted(view.n_features, "feature"))
    if view.space.metric == "cosine":
        phrases.append("cosine distance")
    elif view.space.is_scaled:
        phrases[-1] += " (scaled)"
    return [*phrases, f"SSE {number(view.sse)}", counted(view.training.passes, "pass")]


def notes(view: View) -> list[str]:
    said = [printable(note) for note in view.training.notes]
    if view.n_rows and not view.converged:
        said.append(f"K = {view.k} had not converged after {counted(view.n_iter, 'step')}; raise max_iter.")
    return said


def settings(view: View) -> dict[str, str]:
    return {
        name: ranges(value)
        if name == "k" and isinstance(value, list)
        else printable(", ".join(map(str, value)) if isinstance(value, list) else value)
        for name, value in view.training.settings.items()
        if value is not None and (name, value) != ("examples", 0)
    }


def picks(view: View) -> dict[str, int | None]:
    """Each criterion's K, in the order of `CRITERIA`."""
    found = view.sweep.verdict.picks if view.sweep else {}
    return {name: found[name] for name in CRITERIA if name in found}
