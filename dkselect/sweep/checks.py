"""Refusing what cannot be clustered, as early as it can be known."""

from collections.abc import Sequence

import numpy as np
from dask.utils import format_bytes

from dkselect.core.options import Options
from dkselect.core.stats import Moments
from dkselect.criteria.valleys import LEAST_ROWS
from dkselect.errors import DataError, InvalidRowsError, OptionError
from dkselect.kmeans.scan import sample_size, summary_size
from dkselect.passes.memory import BASELINE
from dkselect.passes.runner import Runner
from dkselect.sources.base import Source
from dkselect.sweep.request import FIRST_KS, MOST_OPEN, Request

MOST_CLUSTERS = 65_536
# Summed squares of anything larger could overflow float64; of anything smaller, vanish.
_LARGEST, _SMALLEST = 1e140, 1e-140


def within_limits(request: Request, source: Source, runner: Runner) -> Sequence[int]:
    """Check what is known before any row is read; return the K to fit, as far as the rows allow."""
    options, least, given = request.options, request.ks[0], request.only_start is not None
    n_features = source.schema.n_features
    if request.start is not None and request.start.shape[1] != n_features:
        raise DataError(f"init has {request.start.shape[1]} features, but {source.name} has {n_features}.")
    if given and options.n_init not in (None, 1):
        raise OptionError(f"Given centres are one start, so n_init can't be {options.n_init}.")
    if source.n_rows == 0 or n_features == 0:
        raise DataError(f"{source.name} has no {'features' if source.n_rows else 'rows'} to cluster.")
    if least > source.n_rows:
        raise DataError(f"K = {least:,} is more than the {source.n_rows:,} rows of {source.name}.")
    # f(K) needs the K before the first, and every criterion needs K = 1.
    ks = [least] if isinstance(request.k, int) else sorted({1, max(1, least - 1), *request.ks})
    ks = [k for k in ks if k <= source.n_rows]

    # Centres exist in about eight copies during a pass, and the samples in about six during the search.
    n_sampled = 0 if given else min(source.n_rows, sample_size(ks[-1], n_features))
    need = 8 * n_features * (8 * sum(ks) * options.n_starts + 6 * n_sampled) + 24 * n_sampled * len(ks)
    n_held = 0 if given else summary_size(ks[-1], n_features, source.n_rows)
    need = max(need, 4 * n_features * n_held)
    job = f"K = {ks[-1]:,}" if len(ks) == 1 else f"{len(ks):,} values of K up to {ks[-1]:,}"
    cost = f"{job} with {n_features:,} features would need about {format_bytes(need)} of memory"
    if ks[-1] > MOST_CLUSTERS:
        raise DataError(f"K is limited to {MOST_CLUSTERS:,}; {cost}.")
    # No process of ours is smaller than the baseline, so a lower limit can only mean "keep no rows".
    limit = max(runner.context.memory_limit, BASELINE)
    allowed = f"the limit is {format_bytes(runner.context.memory_limit)}. Raise memory_limit"
    if need > limit:
        raise DataError(f"{cost}, but {allowed}, or ask for fewer clusters.")
    runner.check_fits(source)
    return ks


def most_open(source: Source) -> int:
    """The largest K that an open range may reach. Long rows have a smaller sample, which bounds it too."""
    return min(MOST_OPEN, sample_size(FIRST_KS[-1], source.schema.n_features) // LEAST_ROWS)


def usable(source: Source, moments: Moments, least: int, options: Options) -> None:
    """Check what the scan found."""
    name, n_skipped = source.name, source.n_rows - moments.n_valid
    if n_skipped:
        skipped = (
            f"{n_skipped:,} of the {source.n_rows:,} rows of {name} are invalid ({causes(source, moments)})"
        )
        if options.missing == "error":
            raise InvalidRowsError(f'{skipped}. Mend them, or leave them out with missing="skip".')
        if not moments.n_valid:
            raise DataError(f"There are no valid rows: {skipped}. Name other features (--features).")
        source.check_losses(n_skipped, source.n_rows, options.missing, skipped)
    if not moments.n_weighted:
        raise DataError(f"Every valid row of {name} has a weight of zero. Some weights must be above zero.")
    if least > moments.n_weighted:
        kind = (
            "valid rows" if moments.n_weighted == moments.n_valid else "valid rows with a weight above zero"
        )
        raise DataError(f"K = {least:,} is more than the {moments.n_weighted:,} {kind} in {name}.")
    largest, widest = max(moments.high.max(), -moments.low.min()), (moments.high / 2 - moments.low / 2).max()
    if largest > _LARGEST or not np.isfinite(moments.scatter).all():
        raise DataError(
            f"{name} holds a value of size {largest:.3g}, too large for its weighted square to be summed. "
            "If it marks missing data, replace it with NaN; otherwise rescale the data."
        )
    if 0 < widest < _SMALLEST:
        raise DataError(
            f"The values of {name} differ by at most {2 * widest:.3g}, too little to square. Rescale them."
        )


def causes(source: Source, moments: Moments) -> str:
    """The features that most often made a row invalid."""
    names = source.schema.feature_names
    worst = [j for j in np.argsort(-moments.missing, kind="stable") if moments.missing[j]]
    if not worst:
        return "zero vectors, which have no direction"
    called = {j: f'"{names[j]}"' if names else f"feature {j}" for j in worst[:4]}
    counts = [f"{name} in {moments.missing[j]:,.0f}" for j, name in called.items()]
    more = f" and {len(worst) - 4:,} more features" if len(worst) > 4 else ""
    zeros = "; the rest are zero vectors" if moments.missing.sum() < source.n_rows - moments.n_valid else ""
    return f"missing, nodata or not finite: {', '.join(counts)}{more}{zeros}"
