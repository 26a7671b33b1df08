"""The first pass, and the space that is learnt from it."""

from dkselect.features import learning
from dkselect.features.space import Space
from dkselect.kmeans import summary
from dkselect.kmeans.summary import Scan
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
    size = summary.sample_size(k, schema.n_features)
    if request.only_start is not None and scale != "auto" and not prepares:
        size = 0
    scan = journal.once("scan", lambda: summary.scan(data, size, plain, options.seed))
    checks.usable(source, scan.moments, request.ks[0], options)

    preparation, notes = (
        learning.learn(scan.moments, scan.sample, schema, options.transform, plain)
        if prepares
        else (None, [])
    )
    if preparation:
        scan = Scan(*learning.prepared(preparation, scan.moments, scan.sample), scan.pixels)
        data.prepare_with(preparation.block)
    if options.transform == "none" and source.default_scale != "none" and options.metric != "cosine":
        notes += learning.skew_notes(scan.sample, schema.feature_names)
    space, scaled = Space.fitted(scan.moments, scan.sample, scale, options.metric, schema, preparation)
    return scan, space, notes + scaled
