import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dkselect.core.stats import Moments
from dkselect.kernels.codebook import Codebook
from dkselect.kernels.jit import CPU_FEATURES
from dkselect.kernels.local import Points
from dkselect.kernels.scan import moments, uniforms

seeds = st.integers(0, 2**32)


@given(
    seeds,
    st.integers(0, 200),
    st.integers(1, 70),
    st.integers(1, 30),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([0, 1e5]),
    st.sampled_from([1e-25, 1, 1e25]),
)
def test_labels_and_totals_match_brute_force(seed, n_rows, n_features, k, dtype, offset, unit):
    rng = np.random.default_rng(seed)
    rows = ((rng.normal(size=(n_rows, n_features)) + offset) * unit).astype(dtype)
    centers = (rng.normal(size=(k, n_features)) + offset) * unit
    factor, weights = rng.uniform(0.5, 2, n_features), rng.random(n_rows)
    exact = cdist(rows * factor, centers * factor, "sqeuclidean")
    codebook = Codebook(centers, factor)

    labels, distances = codebook.assign(rows)
    np.testing.assert_array_equal(labels, exact.argmin(axis=1))
    np.testing.assert_allclose(distances, exact.min(axis=1), rtol=1e-6)
    np.testing.assert_array_equal(codebook.label(rows), labels)

    members = np.eye(k)[labels].T * weights
    totals = codebook.totals(rows, weights)
    offsets = members @ ((rows - centers[labels]) * factor)
    np.testing.assert_allclose(totals[:, :-2], offsets, atol=1e-7 * unit)
    np.testing.assert_allclose(totals[:, -2], members @ distances, rtol=1e-9)
    np.testing.assert_allclose(totals[:, -1], members.sum(axis=1))


@given(seeds, st.integers(1, 40), st.lists(st.integers(1, 12), min_size=2, max_size=12))
def test_many_models_give_the_totals_of_each_alone(seed, n_features, ks):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(700, n_features)), rng.random(700)
    rows[::50, 0] = np.nan
    pool = rng.normal(size=(16, n_features))
    models = [pool[rng.permutation(16)[:k]] for k in ks]
    together = Codebook(np.concatenate(models), ks=ks).totals(rows, weights)
    alone = np.concatenate([Codebook(centers).totals(rows, weights) for centers in models])
    np.testing.assert_allclose(together, alone, rtol=1e-11, atol=1e-11)


@given(
    seeds,
    st.integers(12, 140),
    st.integers(40, 300),
    st.sampled_from(["wide", "crowded", "mixed", "whole", "wild"]),
)
def test_the_integer_screen_leaves_labels_exact(seed, n_features, k, kind):
    """Centres that int8 tells apart, that only float32 does, some of each, exact ties, and far outliers."""
    rng = np.random.default_rng(seed)
    spread = {"crowded": 1e-3, "mixed": 10.0 ** rng.integers(-5, 1, (k + 300, 1))}.get(kind, 1)
    points = (
        rng.normal(size=(3, n_features))[rng.integers(3, size=k + 300)]
        + rng.normal(size=(k + 300, n_features)) * spread
    )
    if kind == "whole":
        points = np.round(points / 3)
    if kind == "wild":
        points[rng.integers(len(points), size=6)] *= 10.0 ** rng.integers(-30, 30, (6, 1))
    centers, rows = points[:k], points[k:]
    exact = cdist(rows, centers, "sqeuclidean")
    labels, distances, _, seconds = Codebook(centers).two_nearest(rows)
    np.testing.assert_allclose(np.column_stack([distances, seconds]), np.sort(exact)[:, :2], rtol=1e-12)
    np.testing.assert_array_equal(Codebook(centers).label(rows), labels)
    if kind != "wild":
        np.testing.assert_array_equal(labels, exact.argmin(axis=1))


@given(seeds, st.sampled_from(["plain", "whole", "far", "cosine", "wild"]))
@settings(max_examples=15)
def test_groups_of_centres_change_no_bit(seed, kind):
    """Rows near a plane, where most groups are passed over; with ties, offsets, invalid and far rows."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(3600, 2)) @ rng.normal(size=(2, 110)) + 0.02 * rng.normal(size=(3600, 110))
    points = {"whole": np.round(points / 2), "far": points + 1e7, "cosine": points + 1}.get(kind, points)
    centers, rows, factor = points[:1100], points[1100:], rng.uniform(0.5, 2, 110)
    if kind == "wild":
        rows[1::50] *= 10.0 ** rng.integers(-30, 30, (50, 1))
    rows[7::100, 3], weights = np.nan, rng.random(len(rows))
    if kind == "cosine":
        centers, factor = centers / np.linalg.norm(centers, axis=1, keepdims=True), None
    codebook, flat = (Codebook(centers, factor, kind == "cosine") for _ in range(2))
    assert codebook._groups_pay(rows)
    flat._groups_pay = lambda rows: False

    np.testing.assert_array_equal(codebook.assign(rows), expected := flat.assign(rows))
    np.testing.assert_array_equal(codebook.totals(rows, weights), flat.totals(rows, weights))
    if kind == "plain":
        exact = cdist(rows * factor, centers * factor, "sqeuclidean")
        np.testing.assert_array_equal(expected[0], np.where(np.isnan(rows[:, 3]), -1, exact.argmin(axis=1)))


@given(seeds, st.integers(1, 20), st.sampled_from([0, 1e3, 1e6]), st.sampled_from([1e-30, 1, 1e15, 1e25]))
def test_float32_rows_are_labelled_as_their_float64_copy(seed, n_features, offset, unit):
    """They are screened where they lie, unless a value nearby may be invalid. Borders are close calls."""
    rng = np.random.default_rng(seed)
    centers = (rng.normal(size=(9, n_features)) + offset) * unit
    rows = centers[rng.integers(9, size=(2, 600))].mean(axis=0).astype(np.float32)
    rows[rng.integers(600, size=4), rng.integers(n_features, size=4)] = np.nan, np.inf, 9.96921e36, 1e20
    codebook = Codebook(centers, rng.uniform(0.5, 2, n_features) * (rng.random(n_features) < 0.9))
    labels, distances = codebook.assign(rows.astype(np.float64))
    np.testing.assert_array_equal(codebook.label(rows), labels)
    np.testing.assert_array_equal(codebook.assign(rows), (labels, distances))
    weights = rng.random(600)
    np.testing.assert_array_equal(
        codebook.totals(rows, weights), codebook.totals(rows.astype(float), weights)
    )


def test_a_far_row_of_next_to_no_weight_costs_its_cell_no_digits():
    rows, weights = np.random.default_rng(0).normal(size=(5000, 2)), np.ones(5000)
    rows[0], weights[0] = 1e8, 1e-20
    totals = Codebook(np.array([[0.0, 0], [0, 0], [-9, -9]]), ks=[1, 2]).totals(rows, weights)
    assert totals[0, -2] == pytest.approx((rows**2).sum(axis=1) @ weights, rel=1e-12)


def test_tight_clusters_far_apart_are_labelled_exactly():
    rng = np.random.default_rng(0)
    centers = np.repeat(rng.normal(size=(4, 6)) * 1e4, 3, axis=0) + rng.normal(size=(12, 6)) * 0.01
    rows = (centers[rng.integers(12, size=3000)] + rng.normal(size=(3000, 6)) * 0.01).astype(np.float32)
    exact = cdist(rows, centers, "sqeuclidean")
    labels, distances, seconds, second_distances = Codebook(centers).two_nearest(rows)
    np.testing.assert_array_equal(np.stack([labels, seconds], axis=1), exact.argsort(axis=1)[:, :2])
    np.testing.assert_allclose(np.stack([distances, second_distances], axis=1), np.sort(exact)[:, :2])


def test_the_first_centre_wins_a_tie():
    assert Codebook(np.array([[2.0], [0.0], [0.0]])).label(np.array([[1.0], [0.0]])).tolist() == [0, 1]


def test_invalid_rows_get_no_label():
    rows = np.array([[1, 0], [np.nan, 1], [np.inf, -np.inf], [0, 0], [0, 3e38]], np.float32)
    centers = np.eye(2)
    assert Codebook(centers).label(rows)[:4].tolist() == [0, -1, -1, 0]
    labels, distances = pickle.loads(pickle.dumps(Codebook(centers, spherical=True))).assign(rows)
    assert labels.tolist() == [0, -1, -1, -1, 1]
    np.testing.assert_allclose(distances, [0, np.nan, np.nan, np.nan, 0], atol=1e-30)


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="shape"):
        Codebook(np.zeros((2, 3))).label(np.zeros((5, 4)))


def test_no_rows_by_k_matrix_exists():
    rows = np.random.default_rng(0).random((20_000, 2))
    codebook = Codebook(rows[:2000])
    codebook.label(rows[:1])
    tracemalloc.start()
    codebook.assign(rows), codebook.totals(rows, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@given(seeds, st.integers(1, 20), st.integers(0, 300))
def test_merged_moments_match_numpy(seed, n_features, cut):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(300, n_features)) + 1e8, rng.integers(0, 3, 300).astype(float)
    rows[rng.integers(300, size=20), rng.integers(n_features, size=20)] = np.nan
    first, rest = (Moments(*moments(rows[part], weights[part], False)) for part in np.s_[:cut, cut:])
    merged = first + rest
    valid = np.isfinite(rows).all(axis=1)
    repeated = np.repeat(rows[valid], weights[valid].astype(int), axis=0)
    assert (merged.n_valid, merged.weight) == (valid.sum(), len(repeated))
    np.testing.assert_allclose(merged.mean, repeated.mean(axis=0), rtol=1e-14)
    np.testing.assert_allclose(merged.std, repeated.std(axis=0), rtol=1e-6)
    np.testing.assert_array_equal([merged.low, merged.high], [repeated.min(axis=0), repeated.max(axis=0)])
    np.testing.assert_array_equal(merged.missing, np.isnan(rows).sum(axis=0))


def test_draws_are_splitmix64_keyed_by_row_number():
    # The published first outputs of SplitMix64 from the seed 1234567.
    published = np.array([6457827717110365317, 3203168211198807973, 9817491932198370423]) / 2**64
    np.testing.assert_allclose(uniforms(1234567, 1, 3), published, atol=1e-15)
    np.testing.assert_array_equal(uniforms(5, np.array([9, 2]), 2), uniforms(5, 0, 10)[[9, 2]])


@given(seeds, st.integers(1, 12), st.integers(2, 9), st.booleans())
def test_lloyd_in_memory_ends_at_a_fixed_point(seed, n_features, k, spherical):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(400, n_features + 1)), rng.uniform(0.1, 2, 400)
    if spherical:
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    solution = Points(rows, weights, spherical).lloyd(rows[:k], 1e-12, 1000)
    exact = cdist(rows, solution.centers, "sqeuclidean")
    members = np.eye(k)[exact.argmin(axis=1)].T * weights
    sums = members @ rows
    lengths = np.linalg.norm(sums, axis=1) if spherical else members.sum(axis=1)
    np.testing.assert_allclose(solution.centers, sums / lengths[:, None], atol=1e-5)
    assert solution.sse == pytest.approx(exact.min(axis=1) @ weights)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 targets")
@pytest.mark.parametrize(
    ("cpu", "features"),
    [("generic", ""), ("haswell", "+avx,+avx2,+fma"), ("alderlake", "+avx,+avx2,+fma,+avxvnni")],
)
def test_other_targets_agree_with_brute_force(cpu, features, tmp_path):
    if not set(features.split(",")) <= {"", *CPU_FEATURES}:
        pytest.skip("this CPU could not run the code")
    script = """
import numpy as np
from dkselect.kernels.codebook import Codebook
rng = np.random.default_rng(0)
for n_features in (1, 3, 8, 21, 70):
    for dtype in ("f4", "f8"):
        rows, centers = rng.normal(size=(333, n_features)).astype(dtype), rng.normal(size=(90, n_features))
        exact = ((rows[:, None] - centers) ** 2).sum(axis=2)
        assert (Codebook(centers).label(rows) == exact.argmin(axis=1)).all()
        totals = Codebook(centers, ks=[4, 86]).totals(rows, None)
        assert np.isclose(totals[:4, -2].sum(), exact[:, :4].min(axis=1).sum())
"""
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | target, check=True, timeout=120)
