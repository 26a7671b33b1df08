"""What the report and clusters.csv say that the clusters are."""

import base64
import io
import re

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

import dkselect


def test_each_candidate_has_a_pane_after_loading_too(tmp_path):
    centers = np.array([[0, 0], [10, 0], [5, 9], [70, 70], [80, 70], [75, 79]])
    result = dkselect.select_k(
        np.repeat(centers, 200, axis=0) + np.random.default_rng(0).normal(size=(1200, 2))
    )
    result.save(tmp_path / "run")
    page = dkselect.load(tmp_path / "run")._repr_html_()
    assert page == result._repr_html_()
    assert re.findall(r'<input type="radio"[^>]*> K = (\d+)', page) == ["6", "2"]
    assert "How the clusters split" in page


def test_the_map_is_north_up_with_clear_nodata():
    values = np.random.default_rng(0).normal(size=(2, 30, 50))
    values[:, 20:], values[:, :5, :5] = values[:, 20:] + 50, np.nan
    cube = xr.DataArray(values, {"lat": np.arange(30)}, ["band", "lat", "lon"]).chunk(lat=7, lon=20)
    page = dkselect.fit(cube, 2, feature_dim="band")._repr_html_()
    png = base64.b64decode(re.search('base64,([^"]+)', page)[1])
    image = np.array(Image.open(io.BytesIO(png)).convert("RGBA"))
    assert ((image == image[0, 0]).all(axis=2).sum(axis=1) == [50] * 10 + [0] * 20).all()
    assert (image[..., 3] == 0).sum() == (image[25:, :5, 3] == 0).sum() == 25


def test_an_embedding_has_no_lists_of_dimensions(blobs):
    page = dkselect.fit(pd.DataFrame({"embedding": list(blobs(300, 96, 3)[0])}), 3)._repr_html_()
    assert "embedding[" not in page
    assert "Projection" in page


def test_clusters_csv_has_names_and_no_formulas(customers, tmp_path):
    model = dkselect.fit(customers.rename(columns={"plan": "=plan"}), 3, features=["=plan", "spend"])
    model.save(tmp_path / "run")
    table = pd.read_csv(tmp_path / "run/clusters.csv")
    assert table["size"].tolist() == model.sizes.tolist()
    assert table.cluster_name.is_unique
    assert not any(text.startswith("=") for text in [*table, *table.cluster_name])
