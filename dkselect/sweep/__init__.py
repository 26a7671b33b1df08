"""The whole method. A single fit is a sweep over one K."""

from collections.abc import Sequence

from dkselect import lloyd, seeding
from dkselect.model import Model
from dkselect.options import Options
from dkselect.passes import Dataset, Runner
from dkselect.selection import Selection
from dkselect.sources.base import Source
from dkselect.starts import choose_starts
from dkselect.stats import Floats
from dkselect.storage import Checkpoint
from dkselect.sweep import checks
from dkselect.sweep.journal import Journal
from dkselect.sweep.outcome import Outcome


def select(
    source: Source,
    ks: Sequence[int],
    options: Options,
    runner: Runner,
    checkpoint: Checkpoint | None,
    start: Floats | None,
) -> Selection:
    """Fit each of `ks`, and choose one. f(K) needs the K before the first, and every criterion K = 1."""
    fitted = sorted({1, max(1, ks[0] - 1), *ks})
    return _solve(source, fitted, ks[0], options, runner, checkpoint, start, given=False).selection(ks)


def fit(
    source: Source,
    k: int,
    options: Options,
    runner: Runner,
    checkpoint: Checkpoint | None,
    start: Floats | None,
) -> Model:
    """`start` is the one start if it has `k` centres, and otherwise only helps the search."""
    given = start is not None and len(start) == k
    return _solve(source, [k], k, options, runner, checkpoint, start, given=given).model(k)


def _solve(
    source: Source,
    ks: Sequence[int],
    least: int,
    options: Options,
    runner: Runner,
    checkpoint: Checkpoint | None,
    start: Floats | None,
    *,
    given: bool,
) -> Outcome:
    ks = checks.within_limits(source, ks, least, options, runner, given)
    data = Dataset(source, runner, checked=checkpoint is not None)
    spherical = options.metric == "cosine"
    with Journal(checkpoint, data, options) as journal:
        # 1. Scan: counts, moments and a uniform sample.
        size = 0 if given else seeding.sample_size(ks[-1], source.schema.n_features)
        scan = journal.once("scan", lambda: seeding.scan(data, size, spherical, options.seed))
        checks.usable(source, scan.moments, least, options)
        space = scan.moments.space(
            source.default_scale if options.scale == "auto" else options.scale, spherical
        )

        def first_fits() -> list[lloyd.Fit]:
            if given and start is not None:
                return [lloyd.Fit.start(start)]
            # 2 and 3. Seed with k-means||, once for all K, and draw the weighted summary.
            summary = journal.once(
                "summary", lambda: seeding.summarise(data, scan, space, ks[-1], options.seed)
            )
            # 4. Search on the summary.
            starts = choose_starts(summary, scan.moments, ks, least, space, options, runner, start)
            return [lloyd.Fit.start(centers) for centers in starts]

        # 5. Lloyd on all the rows, every K and restart in the same passes.
        fits = journal.once("fits", first_fits, drop="summary")
        while not all(fit.done for fit in fits):
            fits = lloyd.advance(fits, data, space, options)
            if all(fit.done for fit in fits):
                fits = lloyd.choose(fits, data, space)
            journal.put("fits", fits)

    # 6. What the criteria select from.
    return Outcome(data, scan, space, fits, options, journal.resumed, keep_order=given)
