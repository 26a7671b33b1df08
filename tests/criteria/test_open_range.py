"""The default range of K, the most useful K where groups touch, and stability."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

import dkselect
from dkselect.kernels.agreement import adjusted_rand


@pytest.mark.parametrize("k", [20, 21, 60, 300])
def test_separate_groups_are_counted_exactly_with_a_few_more_models(k):
    result = dkselect.select_k(make_blobs(100 * k, 24, centers=k, random_state=k)[0])
    assert (result.k, result.status) == (k, "clear")
    assert len(result.ks) <= 23
    assert {*result.candidates, *filter(None, result.picks.values())} <= set(result.models)


def test_the_open_range_adds_no_pass(blobs):
    rows = blobs(40_000, 8, 7)[0]
    opened, given = dkselect.select_k(rows), dkselect.select_k(rows, range(1, 21))
    assert (opened.passes, opened.ks.tolist()) == (given.passes, given.ks.tolist())
    np.testing.assert_array_equal(opened.sse, given.sse)


def test_a_widened_sweep_resumes_to_the_same_bits(blobs, tmp_path):
    rows = blobs(30_000, 16, 40, spread=0.2)[0]

    def interrupt(event):
        if event.stage.startswith("Lloyd"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dkselect.select_k(rows, checkpoint=tmp_path, progress=interrupt)
    resumed, whole = dkselect.select_k(rows, checkpoint=tmp_path), dkselect.select_k(rows)
    assert resumed.resumed
    assert (resumed.k, resumed.reason, resumed.stability) == (40, whole.reason, whole.stability)
    np.testing.assert_array_equal(resumed.sse, whole.sse)


def test_handwritten_digits_get_a_k_that_finds_their_classes():
    rows, digits = load_digits(return_X_y=True)
    result = dkselect.select_k(rows)
    assert adjusted_rand_score(digits, result.model.predict(rows)) > 0.62
    assert f"K = {result.k}" in result.reason
    assert result.soft_elbow


def test_stability_tells_groups_from_cuts(blobs):
    assert dkselect.select_k(blobs(900, 4, 3)[0]).stability == 1
    noise = dkselect.select_k(np.random.default_rng(0).normal(size=(2000, 20)))
    assert noise.k == noise.stability == 1
    assert noise.to_frame().stability[1:].max() < 0.3


def test_the_stability_gate(cli, tmp_path):
    np.save(data := tmp_path / "wine.npy", load_wine().data)
    command = "select", data, "--scale", "standard", "--k", "9", "--json", "--min-stability"
    failed = cli(*command, 0.95, "--out", tmp_path / "a", "--labels", tmp_path / "a.zarr")
    assert (failed.code, (tmp_path / "a.zarr").exists()) == (5, False)
    assert cli(*command, json.loads(failed.out)["stability"], "--out", tmp_path / "b").code == 0


def test_agreement_is_scikit_learns():
    rng = np.random.default_rng(0)
    labels = np.array([rng.integers(k, size=500) for k in (1, 2, 7, 7, 300)], np.int32)
    labels[3, :400] = labels[2, :400]
    for one in labels:
        assert adjusted_rand(one[None], labels)[0] == pytest.approx(
            [adjusted_rand_score(one, b) for b in labels]
        )


@pytest.mark.parametrize(("values", "k"), [([0, 1, 2], 3), ([0, 1, 2, 3, 4, 5], 1)])
def test_few_distinct_values_are_groups_unless_they_are_steps(values, k):
    assert dkselect.select_k(np.repeat(values, 200)[:, None]).k == k
