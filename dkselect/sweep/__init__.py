"""The whole method. A single fit is a sweep over one K."""

from functools import cache, partial
from typing import Any

from dkselect.kmeans import lloyd
from dkselect.passes.dataset import Dataset
from dkselect.passes.inputs import Input
from dkselect.storage.checkpoint import Checkpoint
from dkselect.sweep import checks
from dkselect.sweep.fitted import Fitted
from dkselect.sweep.journal import Journal
from dkselect.sweep.request import Request
from dkselect.sweep.scanning import scan_and_learn
from dkselect.sweep.starts import Search, study_of
from dkselect.sweep.starts import Starts as Starts


def solve(request: Request, found: Input, checkpoint: Checkpoint | None) -> Any:
    """The Model of a fit, or the Selection of a sweep. The caller clears the checkpoint."""
    source, options = found.source, request.options
    ks = checks.within_limits(request, source, found.runner)
    most = checks.most_open(source)
    data = Dataset(source, found.runner, checked=checkpoint is not None)
    with Journal(checkpoint, data, options) as journal:
        # 1. Scan: counts, moments and a uniform summary; and from those, how to prepare and scale features.
        scan, space, notes = scan_and_learn(request, data, journal, ks[-1])
        study = cache(partial(study_of, scan, space, options, found.runner.here))
        search = Search(request, ks, most, data, scan, space, study, journal.once)

        # 2 and 3. Search on a few rows of the summary, and converge on all of it. One pass then measures
        # every model, and shows whether the summary missed rows that matter.
        starts = journal.once("starts", search.on_uniform_summary, drop="centres")
        # If it did, or if long tails say that it would, k-means|| draws a weighted summary instead.
        starts = starts or journal.once("weighted starts", search.on_weighted_summary, drop="summary")

        # 4. Lloyd on all the rows, every K and restart in the same passes, for as long as a step pays.
        fits = journal.get("fits", starts.fits)
        while not lloyd.finished(fits := lloyd.choose(fits, search.all_rows, space)):
            fits = lloyd.advance(fits, search.all_rows, space, search.pace)
            journal.put("fits", fits)
    found.check_unchanged()

    # 5. Choose K.
    fitted = Fitted(request, found, scan, space, notes, fits, data.passes, journal.resumed)
    return (
        fitted.model(request.k)
        if isinstance(request.k, int)
        else fitted.selection(study(), starts.probes, most)
    )
