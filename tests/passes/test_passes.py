"""One seed gives one result wherever it runs, in few reads."""

import operator
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st

import dkselect
from dkselect.core.blocks import Parts
from dkselect.core.options import Options
from dkselect.kmeans.scan import summary_size
from dkselect.passes.graph import fold, span_for
from dkselect.passes.runner import Runner


class Tree(str):
    def __add__(self, other):
        return Tree(f"({self} {other})")


def bits(result):
    return [result.k, result.sse.tobytes(), *(model.centers.tobytes() for model in result.models.values())]


def counted(rows, n_blocks):
    reads = Counter()

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    chunked = da.from_array(rows, (len(rows) // n_blocks, -1))
    return chunked.map_blocks(read, meta=rows[:0], name=f"counted-{id(reads)}"), reads


@pytest.fixture(scope="module")
def rows():
    """Too many to be held whole."""
    return np.random.default_rng(0).gamma(2, size=(400_000, 3))


@pytest.mark.parametrize(("n_blocks", "n_threads"), [(31, 2), (306, 2), (6_250, 80), (62_500, 800)])
def test_every_thread_gets_tasks_and_the_scheduler_few(n_blocks, n_threads):
    n_tasks = n_blocks / span_for(Parts(n_blocks, Tree), n_threads)
    assert 2 * n_threads <= n_tasks <= max(2048, 4 * n_threads)


@given(st.integers(1, 300), st.integers(1, 9))
def test_the_merge_tree_depends_only_on_the_number_of_parts(count, n_threads):
    with dask.config.set(num_workers=n_threads), Runner(Options()) as runner:
        assert runner.reduce("Test", Parts(count, Tree)) == fold(map(Tree, range(count)))
        kept = runner.keep("Test", Parts(count, partial(operator.mul, 2)))
        assert runner.collect("Test", kept) == list(range(0, 2 * count, 2))


@pytest.mark.parametrize(("n_rows", "ks"), [(60_000, range(1, 7)), (400_000, range(1, 7)), (400_000, [80])])
def test_every_scheduler_gives_the_same_bits(rows, client, n_rows, ks):
    sweep = partial(dkselect.select_k, rows[:n_rows], ks, scale="standard")
    expected = bits(sweep())
    with dask.config.set(scheduler="synchronous"):
        assert bits(sweep()) == expected
    with dask.config.set(num_workers=7):
        assert bits(sweep(memory_limit="4MB")) == expected
    assert bits(sweep(client=client)) == expected
    assert bits(sweep(client=client, memory_limit="4MB")) == expected


@pytest.mark.parametrize(
    ("n_rows", "chunks"), [(2000, (2000, 500, 137)), (60_000, (60_000, 7001)), (400_000, (400_000, 7001))]
)
def test_chunking_changes_only_rounding(rows, n_rows, chunks):
    rows = rows[:n_rows]
    first, *others = (
        dkselect.select_k(da.from_array(rows, (size, -1)), range(1, 8), scale="standard") for size in chunks
    )
    for other in others:
        assert other.k == first.k
        np.testing.assert_allclose(other.sse, first.sse, rtol=1e-9)
        np.testing.assert_array_equal(other.models[7].predict(rows), first.models[7].predict(rows))


@pytest.mark.parametrize(
    ("kind", "n_reads"), [("small", 1), ("blobs", 2), ("tiny units", 2), ("sorted", 2), ("long tails", 3)]
)
def test_a_streamed_sweep_reads_the_data_at_most_three_times(kind, n_reads, blobs):
    rows = blobs(80_000 if kind == "small" else 480_000, 6, 10)[0]
    if kind == "long tails":
        rows = np.random.default_rng(0).lognormal(0, 1.5, rows.shape)
    rows = rows[np.argsort(rows[:, 0])] if kind == "sorted" else rows * (1e-4 if kind == "tiny units" else 1)
    array, reads = counted(rows, 4)
    result = dkselect.select_k(array, range(1, 21), memory_limit="8MB")
    assert set(reads.values()) == {result.passes} == {n_reads}
    assert (result.sse <= dkselect.select_k(rows, range(1, 21), tol=1e-5).sse * 1.003).all()


def test_a_tol_that_is_given_holds_on_all_rows(rows):
    model = dkselect.fit(rows, 8, tol=1e-7)
    stepped = dkselect.fit(rows, init=model.centers, k=8, tol=1e-7)
    assert (model.passes > 3, stepped.sse) == (True, pytest.approx(model.sse, rel=1e-12))


def test_the_summary_is_capped_in_bytes():
    for n_features in (3, 128, 1536):
        assert 4 * n_features * summary_size(20, n_features, 10**9) <= 2**26


def test_data_that_fits_is_read_once(rows):
    array, reads = counted(rows, 4)
    assert dkselect.fit(array, 3, tol=0, max_iter=3).passes == 5
    assert set(reads.values()) == {1}


def test_data_that_changes_between_passes_is_detected(rows):
    def unsteady(block):
        return block + (np.random.default_rng().random(block.shape) < 1e-4)

    array = da.from_array(rows, (20_000, -1)).map_blocks(unsteady, meta=rows[:0])
    with pytest.raises(dkselect.DataError, match="changed between passes"):
        dkselect.fit(array, 3, memory_limit="4MB")


def test_tasks_have_one_blas_thread_and_the_caller_keeps_its_own(rows):
    def pools():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    inside = set()
    array = da.from_array(rows, (20_000, -1)).map_blocks(lambda b: inside.update(pools()) or b, meta=rows[:0])
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = pools()
        dkselect.fit(array, 2)
        assert (inside, pools()) == ({1}, before)


@pytest.mark.parametrize("stop_at", ["Seeding", "Converging, step 1", "Lloyd step 1", "Lloyd step 2"])
def test_an_interrupted_run_resumes_to_the_same_bits(rows, tmp_path, stop_at):
    stages = []

    def interrupt(event):
        if event.stage == stop_at:
            raise KeyboardInterrupt

    sweep = partial(dkselect.select_k, rows, range(1, 6), tol=1e-6, checkpoint=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        sweep(progress=interrupt)
    resumed = sweep(progress=lambda event: stages.append(event.stage))
    passes = [stage for stage in stages if stage.startswith(("Scanning", "Lloyd"))]
    assert passes[0] == (stop_at if stop_at.startswith("Lloyd") else "Lloyd step 1")
    assert ("Searching" in stages) == (stop_at == "Seeding")
    assert resumed.model.training.resumed
    assert bits(resumed) == bits(sweep())


def test_a_checkpoint_of_other_rows_in_memory_is_not_used(rows, tmp_path):
    def interrupt(event):
        if event.stage == "Lloyd step 1":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dkselect.fit(rows, 3, checkpoint=tmp_path, progress=interrupt)
    with pytest.warns(UserWarning, match="other data"):
        model = dkselect.fit(rows + 1, 3, checkpoint=tmp_path)
    assert not model.training.resumed
    assert model.sse == dkselect.fit(rows + 1, 3).sse


def test_overlapping_runs_give_back_the_blas_threads():
    def run(index):
        with Runner(Options()):
            barrier.wait()
            time.sleep(0.01 * index)

    before, barrier = threadpoolctl.threadpool_info(), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
        assert threadpoolctl.threadpool_info() == before
