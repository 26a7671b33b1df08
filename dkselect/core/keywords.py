"""The options that functions take by keyword, for editors and type checkers. `Options` has the defaults."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from dkselect.core.progress import Event

StrPath = str | PathLike[str]
Ks = Iterable[int] | Literal["auto"]
Criterion = Literal[
    "auto", "pham", "elbow", "silhouette", "calinski_harabasz", "davies_bouldin", "bic", "gap"
]
Scale = Literal["auto", "none", "standard", "minmax"]
Metric = Literal["euclidean", "cosine"]
Missing = Literal["auto", "skip", "error", "impute"]
Step = Literal["log", "clip", "category"]
AbsentChunks = Literal["error", "fill", "skip"]


class RunOptions(TypedDict, total=False):
    """Where the work runs. None of these changes a result."""

    memory_limit: str | int | None
    """What the run may hold, such as "1GB". By default, what the machine or the cluster has free."""
    client: Any
    """A `distributed.Client`. By default the current one, or threads if there is none."""
    storage_options: Mapping[str, Any] | None
    """For fsspec. They apply to every URL of the call, and are never stored or shown."""
    progress: bool | Callable[[Event], None]
    """True shows progress on stderr. A function is called with each event."""


class CsvOptions(TypedDict, total=False):
    """For a CSV file whose layout is ambiguous."""

    sep: str | None
    """The character between cells."""
    decimal: str | None
    """The decimal mark: "." or ","."""
    encoding: str | None
    """The text encoding, such as "cp1252"."""
    skip_rows: int | None
    """The number of lines above the header."""


class ReadOptions(CsvOptions, RunOptions, total=False):
    """How the input is read."""

    features: Sequence[str] | None
    """Columns of a table, or variables or bands of an array. By default, the numeric ones less the ids."""
    feature_dim: str | int | Sequence[str | int] | None
    """The name or number of the dimension that holds a cube's features, or a list of several."""
    ids: Sequence[str] | None
    """The columns that labels carry as their key; empty for none. By default, the fewest that will do."""
    absent_chunks: AbsentChunks
    """Whether a zarr chunk that isn't stored stops the run, reads as the fill value, or is left out."""


class PredictOptions(ReadOptions, total=False):
    """The options of whatever labels rows."""

    missing: Missing
    """Rows with NaN, infinity or nodata are left out and labelled -1, or stop the run. "auto" leaves them
    out unless they are most of a table or matrix. "impute" fills their gaps."""


class ConvertOptions(ReadOptions, total=False):
    """The options of `convert`."""

    weights: Any
    """One weight per row: an array, the path of one, or the name of a column or variable."""


class FitOptions(PredictOptions, ConvertOptions, total=False):
    """The options of `select_k` and `fit`."""

    init: Any
    """One of "search", "k-means||", "k-means++" or "random"; an earlier result or its folder, whose cluster
    ids are kept; or for `fit`, (k, n_features) centres or their .npy file."""
    n_init: int | None
    """Independent starts, of which the lowest SSE wins. By default 1 for "search", and otherwise 3."""
    max_iter: int
    """The most Lloyd steps on all rows."""
    tol: float | None
    """A model stops when a step would improve its SSE by less than this share; 0.01 gives a quick fit. By
    default it follows what a step costs: about 1e-4 in memory, 1e-3 for a pass, and more for a large K."""
    seed: int
    """One seed gives one result."""
    scale: Scale
    """How features are scaled. "auto" scales named columns and variables, and nothing else."""
    transform: Literal["none", "auto"] | Mapping[str, Step]
    """A step for each column; or "auto", to log long tails, clip far values and take in categories."""
    describe: Sequence[str] | None
    """Also describe the clusters, by their features and by these columns, which are no default features."""
    examples: int
    """Also describe the clusters, with this many of the rows nearest each centre."""
    metric: Metric
    """Under "cosine", rows and centres have length 1."""
    checkpoint: StrPath | Literal[False] | None
    """A folder to resume from and write to. Jobs keep one beside their run unless this is False."""
