"""The whole method. A single fit is a sweep over one K."""

from functools import cache, partial
from typing import Any

from dkselect.kmeans import lloyd, summary
from dkselect.kmeans.starts import choose_starts
from dkselect.passes.dataset import Dataset
from dkselect.passes.inputs import Input
from dkselect.storage.checkpoint import Checkpoint
from dkselect.sweep import checks
from dkselect.sweep.fitted import Fitted
from dkselect.sweep.journal import Journal
from dkselect.sweep.request import Request
from dkselect.sweep.scanning import scan_and_learn
from dkselect.sweep.starts import Starts, study_of, widened


def solve(request: Request, found: Input, checkpoint: Checkpoint | None) -> Any:
    """The Model of a fit, or the Selection of a sweep. The caller clears the checkpoint."""
    source, options = found.source, request.options
    ks = checks.within_limits(request, source, found.runner)
    most = checks.most_open(source)
    data = Dataset(source, found.runner, checked=checkpoint is not None)
    with Journal(checkpoint, data, options) as journal:
        # 1. Scan: counts, moments and a uniform sample; and from those, how to prepare and scale the
        # features.
        scan, space, notes = scan_and_learn(request, data, journal, ks[-1])
        start = None if request.start is None else space.prepare(request.start)
        study = cache(partial(study_of, scan, space, options))

        def first_fits() -> Starts:
            if start is not None and request.only_start is not None:
                return Starts([lloyd.Fit.start(start)])
            # 2 and 3. Seed with k-means||, once for all K, and draw the weighted summary.
            rows = journal.once("summary", lambda: summary.summarise(data, scan, space, ks[-1], options.seed))
            # 4. Search on the summary, past the first K too if the range is open and the sample calls for it.
            search = partial(
                choose_starts, rows, scan.moments, request.ks[0], space, options, data.runner, start
            )
            return widened(search(ks), search, study(), most) if request.open else Starts.of(search(ks))

        starts = journal.once("starts", first_fits, drop="summary")

        # 5. Lloyd on all the rows, every K and restart in the same passes.
        fits = journal.get("fits", starts.fits)
        while not all(fit.done for fit in fits):
            fits = lloyd.advance(fits, data, space, options)
            if all(fit.done for fit in fits):
                fits = lloyd.choose(fits, data, space)
            journal.put("fits", fits)
    found.check_unchanged()

    # 6. Choose K.
    fitted = Fitted(request, found, scan, space, notes, fits, data.passes, journal.resumed)
    return (
        fitted.model(request.k)
        if isinstance(request.k, int)
        else fitted.selection(study(), starts.probes, most)
    )
