import io
import re
import subprocess
import sys
from dataclasses import fields, replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from scipy.spatial.distance import cdist, pdist

import dkselect
from dkselect import report
from dkselect.features.space import Space
from dkselect.report import charts, words
from dkselect.report.profiles import profiles
from dkselect.report.view import COLUMNS, LINES, Portrait
from dkselect.results.projection import project as project_in

HOSTILE = ['<script>alert("x")</script>', "[bold red]a[/] :cat:", "\x1b[2J$\\frac{$ {{ 7*7 }}"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


def text_of(view, **options):
    console = Console(file=io.StringIO(), width=80, **options)
    console.print(report.terminal(view))
    return console.file.getvalue()


def project(rows, centers, weights=None):
    return project_in(rows, weights, centers, Space(np.ones(rows.shape[1])))


def means(rows, groups):
    return np.array([rows[groups == group].mean(axis=0) for group in np.unique(groups)])


def assert_renders(view):
    page = Page(report.html(view))
    assert f"K = {view.k}" in page.text
    assert not re.search(r"\b(nan|inf)", " ".join([page.text, *(value for _, value in page.attributes)]))
    assert max(map(len, text_of(view).splitlines())) <= 80


@pytest.fixture(scope="module")
def result(blobs):
    rows, _ = blobs(900, 3, 4)
    return dkselect.select_k(pd.DataFrame(rows, columns=HOSTILE), k=range(1, 9))


def test_the_page_is_one_offline_file_with_the_verdict_first(result, tmp_path):
    result.save(tmp_path / "run")
    source = (tmp_path / "run/report.html").read_text("utf-8")
    page = Page(source)
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    assert not re.search(r"https?:|url\(|@import", source)
    parts = [
        "K = 4",
        result.reason,
        "squared errors",
        "0.85",
        "Davies-Bouldin",
        "Projection",
        "Sizes",
        "Centres",
    ]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert dkselect.load(tmp_path / "run")._repr_html_() == result._repr_html_()


def test_names_and_notes_stay_text(result):
    training = replace(result.training, notes=tuple(HOSTILE), settings={"features": HOSTILE[0]})
    view = replace(result._view(), training=training)
    page, shown = Page(report.html(view)), text_of(view)
    assert "script" not in page.tags
    for name in (*HOSTILE[:2], HOSTILE[2].replace("\x1b", "\\x1b")):
        assert name in page.text
        assert name in shown
    assert "\x1b" not in shown
    assert "\x1b[2J" not in text_of(view, force_terminal=True)
    assert report.png(view).startswith(b"\x89PNG")


def test_the_notebook_view_styles_only_itself(result):
    source = result._repr_html_()
    assert not {"html", "head", "body", "meta"} & set(Page(source).tags)
    rules = re.search(r"<style>(.*)</style>", source, re.DOTALL)[1]
    selectors = ",".join(re.findall(r"([^{}]+)\{", re.sub(r"\([^()]*\)", "", rules))).split(",")
    assert len(selectors) > 20
    assert all(selector.strip().startswith(".dkselect") for selector in selectors)


def test_the_terminal_view_lists_every_k_and_fits_an_ascii_log(result):
    log = io.TextIOWrapper(io.BytesIO(), "ascii")
    Console(file=log, width=80).print(report.terminal(result._view()))
    log.seek(0)
    rows = re.findall(r"^[> ]*(\d+)\W+([\d.,]+)\W+(\d\.\d{3})", log.read(), re.MULTILINE)
    table = np.array([[float(cell.replace(",", "")) for cell in row] for row in rows])
    np.testing.assert_allclose(
        table, np.column_stack([result.ks, result.sse, result.f]), rtol=1e-3, atol=6e-4
    )


def test_the_plot_holds_both_curves_and_the_threshold(result):
    figure = result.plot()
    left, right = ([list(line.get_ydata()) for line in axes.lines] for axes in figure.axes)
    assert list(result.sse) in left
    assert list(result.f) in right
    assert [0.85, 0.85] in right
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_renderers_load_their_libraries_late_and_never_pyplot(result, tmp_path):
    result.save(tmp_path / "run")
    code = f"""
import sys, dkselect.report
assert not {{"matplotlib", "rich"}} & set(sys.modules)
result = dkselect.load({str(tmp_path / "run")!r})
result._repr_html_()
assert "matplotlib" not in sys.modules
result.plot()._repr_png_()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The sweep stops")
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.arange(200.0)[:, None] % 7, {}),
        (np.ones((30, 3)), {}),
        (np.ones((1, 2)), {}),
        (np.arange(300.0)[:, None] * [1, 2, 3, 0], {}),
        (np.random.default_rng(0).normal(size=(300, 768)), {"metric": "cosine"}),
        (np.random.default_rng(0).normal(size=(300, 2)) * 1e-9 + 1e-3, {"k": [2, 4, 8, 16, 32]}),
        (np.random.default_rng(0).normal(size=(300, 3)) * 1e15, {"k": [3], "weights": np.arange(300) % 3}),
    ],
    ids=["one feature", "constant", "one row", "collinear", "wide", "tiny with gaps", "huge and weighted"],
)
def test_awkward_sweeps_render(rows, options):
    view = dkselect.select_k(rows, **{"k": range(1, 9), **options})._view()
    assert_renders(view)
    assert all(np.isfinite([curve.y.low, curve.y.high]).all() for curve in charts.curves(view.sweep))


def test_a_model_alone_has_a_smaller_view(result):
    for model in (result.model, dkselect.Model.from_centers([[0, 1], [2, 3]])):
        assert_renders(model._view())
        assert "How many clusters" not in model._repr_html_()


def test_the_page_stays_small_at_large_k_and_many_features(result):
    k, n_features = 2000, 300
    centers = np.random.default_rng(0).normal(size=(k, n_features))
    bare = dkselect.Model.from_centers(centers)
    sweep, portrait = result._view().sweep, Portrait(project(centers, centers))
    schema = replace(bare.schema, feature_names=tuple(f"column {j}" for j in range(n_features)))
    training = replace(bare.training, n_rows=k * (k + 1) // 2)
    view = replace(
        bare, sizes=np.arange(k, 0, -1), training=training, portrait=portrait, schema=schema
    )._view(sweep)
    assert len(report.html(view)) < 400_000
    assert len(text_of(view).splitlines()) < 80
    assert "1,744 more clusters of size 1 to 1,744" in report.html(view)


def test_the_projection_of_two_features_is_their_weighted_histogram(blobs):
    rows, groups = blobs(3000, 2, 5)
    weights = np.random.default_rng(0).uniform(size=len(rows))
    projection = project(rows, means(rows, groups), weights)
    grid = np.zeros((COLUMNS, LINES, 5))
    grid[tuple(projection.cells.T)] = projection.counts
    for group in range(5):
        mine = groups == group
        expected, *_ = np.histogram2d(
            *rows[mine].T, (COLUMNS, LINES), projection.frame.T, weights=weights[mine]
        )
        np.testing.assert_allclose(grid[..., group], expected)


def test_the_projection_repeats_and_holds_no_row(blobs):
    rows, groups = blobs(5000, 3, 4)
    first, second = (project(rows, means(rows, groups)) for _ in range(2))
    for field in fields(first):
        np.testing.assert_array_equal(getattr(first, field.name), getattr(second, field.name))
        assert not np.isin(getattr(first, field.name), rows).any()


@pytest.mark.parametrize("n_far", [0, 8])
def test_the_projection_keeps_clusters_apart_whatever_a_few_far_rows_do(n_far):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(10, 128))
    rows = centers[rng.integers(10, size=4000)] + rng.normal(0, 0.3, (4000, 128))
    rows[:n_far] = rng.normal(0, 1e5, (n_far, 128))
    projection = project(rows, np.vstack([centers, rows[:n_far]]))
    places = (
        (projection.centers[:10] - projection.frame[0]) / np.ptp(projection.frame, axis=0) * (COLUMNS, LINES)
    )
    assert pdist(places).min() > 6
    assert (
        cdist(projection.cells[:, :2] + 0.5, places).argmin(axis=1) == projection.cells[:, 2]
    ).mean() > 0.98
    assert projection.rows.tolist() == [4000 - n_far, n_far]


def test_unit_centres_are_drawn_among_their_rows():
    rng = np.random.default_rng(0)
    rows = np.tile(rng.normal(size=(3, 200)), (300, 1)) + rng.normal(0, 2, (900, 200))
    space = Space(np.ones(200), spherical=True)
    rows = space.project(rows)
    projection = project_in(rows, None, space.project(means(rows, np.arange(900) % 3)), space)
    places = (projection.centers - projection.frame[0]) / np.ptp(projection.frame, axis=0) * (COLUMNS, LINES)
    np.testing.assert_allclose(places, means(projection.cells[:, :2] + 0.5, projection.cells[:, 2]), atol=2)


@pytest.mark.parametrize("n_far", [0, 3])
def test_profiles_name_the_planted_feature_in_its_own_units(n_far):
    rows = np.random.default_rng(0).normal(size=(3000, 40))
    for group, feature in enumerate((5, 17, 33)):
        rows[group::3, feature] += 20
    rows[:n_far] = 1e5
    found = profiles(dkselect.fit(rows * 100, 3 + bool(n_far))._view(), 3)
    firsts = sorted((c.traits[0].feature, float(c.traits[0].text.replace(",", ""))) for c in found.clusters)
    assert [name for name, _ in firsts] == ["feature 17", "feature 33", "feature 5"]
    assert [value for _, value in firsts] == pytest.approx([2000] * 3, abs=15)
    assert found.n_strays == bool(n_far)


@given(st.floats(-1e30, 1e30, allow_subnormal=False), st.floats(1e-12, 1e12))
def test_a_written_number_is_right_to_its_resolution(value, resolution):
    written = float(words.number(value, resolution).replace(",", ""))
    assert written == pytest.approx(value, abs=resolution, rel=1e-15)
