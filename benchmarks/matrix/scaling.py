"""What a pass costs the driver and the scheduler as the blocks multiply.

The blocks are made on the fly and hold 64 rows, so only the overhead is left. The totals are a real sweep's.
"""

import pickle
import time
import tracemalloc
from functools import partial

import numpy as np

from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.kernels.codebook import Codebook
from dkselect.passes.graph import add_tree, map_spans, span_for
from dkselect.passes.runner import Runner
from matrix.common import KS, blobs
from matrix.interfaces import workers


def many_blocks(bench):
    codebook, rows = Codebook(blobs(sum(KS), 32, "float64"), ks=list(KS)), blobs(64, 32)

    def totals(codebook, rows, index):
        return codebook.totals(rows, None)

    def moved(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    yield (
        "Blocks",
        "Tasks",
        "Graph, bytes a block",
        "Scheduler CPU, µs a block",
        "Driver peak, bytes a block",
        "Moved between workers, bytes a block",
    )
    with workers(2) as client, Runner(Options(client=client)) as runner:
        for count in (100, 1000, 10_000, 100_000):
            parts = Parts(count, partial(totals, codebook, rows))
            graph, keys = map_spans("Lloyd", Parts(count, codebook.totals), span_for(parts, 2), None)
            add_tree(graph, keys)
            runner.reduce("Lloyd", parts)
            # A LocalCluster's scheduler lives in this process, so its clock and memory cover both.
            before, start = sum(client.run(moved).values()), time.process_time()
            runner.reduce("Lloyd", parts)
            cpu, sent = time.process_time() - start, sum(client.run(moved).values()) - before
            tracemalloc.start()
            runner.reduce("Lloyd", parts)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            per_block = np.array([len(pickle.dumps(graph)), cpu * 1e6, peak, sent]) / count
            yield f"{count:,}", f"{len(graph):,}", *(f"{value:,.0f}" for value in per_block)
