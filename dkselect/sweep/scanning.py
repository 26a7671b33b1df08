"""The first pass, and the space that is learnt from it."""

from functools import partial

from dkselect.features import learning
from dkselect.features.space import Space
from dkselect.kmeans import scan as scanning
from dkselect.kmeans.scan import Scan
from dkselect.passes.dataset import Dataset
from dkselect.sweep import checks
from dkselect.sweep.journal import Journal
from dkselect.sweep.request import Request


def scan_and_learn(
    request: Request, data: Dataset, journal: Journal, k: int
) -> tuple[Scan, Space, list[str]]:
    """The scan is of prepared rows, as `data` gives them from here on. The sample will do for `k` centres."""
    source, options, schema = data.source, request.options, data.source.schema
    learning.check_names(options.transform, schema)
    source.kinds(options.describe or ())
    scale = "none" if (options.scale, source.default_scale) == ("auto", "none") else options.scale
    plain = Space.plain(schema.n_features, options.metric)
    if options.missing == "impute":
        plain = learning.GappedSpace(plain.factor, fills_empty=not source.is_map)
    prepares = options.transform != "none" or options.missing == "impute"
    n_sampled = scanning.sample_size(1 if isinstance(request.k, int) else k, schema.n_features)
    n_held = scanning.summary_size(k, schema.n_features, source.n_rows)
    if request.only_start is not None:
        n_held = n_sampled = n_sampled if scale == "auto" or prepares else 0
    first_pass = partial(scanning.scan, data, n_held, n_sampled, plain, options.seed)
    # Data that is held whole is read again sooner than it is saved.
    scan = first_pass() if n_held >= source.n_rows else journal.once("scan", first_pass)
    checks.usable(source, scan.moments, request.ks[0], options)

    preparation, notes = (
        learning.learn(scan.moments, scan.sample, schema, options.transform, plain)
        if prepares
        else (None, [])
    )
    if preparation:
        moments, sample = learning.prepared(preparation, scan.moments, scan.sample)
        scan = Scan(moments, list(data.runner.here(preparation.block, scan.summary)), scan.pixels, sample)
        if not scan.is_whole:
            data.prepare_with(preparation.block)
    if options.transform == "none" and source.default_scale != "none" and options.metric != "cosine":
        notes += learning.skew_notes(scan.sample, schema.feature_names)
    space, scaled = Space.fitted(scan.moments, scan.sample, scale, options.metric, schema, preparation)
    return scan, space, notes + scaled
