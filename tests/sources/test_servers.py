"""Stores behind web servers and references."""

import json
import pickle

import anndata
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask import PPCA, load, open_data
from ppca_dask.cli import main
from ppca_dask.storage.zarr.reader import ZarrReader
from tests.sources.test_anndata import COUNTS, cells
from tests.sources.test_opening import both_formats, climate
from tests.storage.zarr.test_reader import VALUES, first_chunk, stored
from tests.web_fixture import web  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2 data")
either_absence = pytest.mark.parametrize("absent", [404, 403])


@pytest.fixture
def site(web):  # noqa: F811
    return web


@pytest.mark.parametrize("ranges", ["honoured", "ignored", "suffixes only", "open-ended", "short"])
@pytest.mark.parametrize("form", ["sharded", "index first", "left to zarr"])
def test_a_shard_is_right_whatever_the_server_makes_of_a_range(site, form, ranges):
    stored(site.folder / "a", form, compressors=None)
    site.ranges = ranges
    for reader in open_data(f"{site.url}/a").data, ZarrReader(zarr.open(f"{site.url}/a", mode="r")):
        for box in np.s_[4:8, 5:10, :], np.s_[:, 5:7, :]:
            assert_array_equal(np.asarray(reader[box]), VALUES[box])


def test_a_shard_that_comes_whole_is_fetched_once(site):
    stored(site.folder / "a", "sharded")
    site.ranges = "ignored"
    open_data(f"{site.url}/a")[:8, 5:].compute()
    assert site.sent.count("/a/c/0/0/0") == 1


def test_a_shard_that_has_lost_its_start_is_refused(tmp_path):
    reader = ZarrReader(stored(tmp_path, "sharded", compressors=None))
    first_chunk(tmp_path).write_bytes(first_chunk(tmp_path).read_bytes()[4:])
    with pytest.raises(OSError, match="but its index needs"):
        reader[:8]


@both_formats
@either_absence
@pytest.mark.parametrize("consolidated", [True, False])
def test_every_part_of_a_store_opens_without_listings(site, zarr_format, absent, consolidated):
    options = {"zarr_format": zarr_format, "consolidated": consolidated}
    climate().to_zarr(site.folder / "m[1].zarr", group="sea #1", **options)
    site.absent, site.query = absent, "t=a%2Fb%2B%3D&v"
    root, group = f"{site.url}/m[1].zarr", f"{site.url}/m[1].zarr/sea%20%231"
    for url, variable in (root, "sea #1/sst"), (group, "sst"), (f"{group}/sst/", None):
        sst = pickle.loads(pickle.dumps(open_data(f"{url}?{site.query}", variable)))
        xr.testing.assert_identical(sst.compute(), climate().sst)
        assert sst.encoding["source"] == url
    if consolidated:
        assert open_data(f"{group}?{site.query}").name == "sst"
    else:
        with pytest.raises(ValueError, match=r"does not list them\. Name one"):
            open_data(f"{group}?{site.query}")


@either_absence
@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
def test_anndata_opens_without_listings(site, absent, container):
    # A chunk that is left out could not be told from one that is forbidden.
    with zarr.config.set({"array.write_empty_chunks": True}):
        cells(site.folder / "a", container)
    (site.folder / "a/.zmetadata").unlink(missing_ok=True)
    site.absent = absent
    for arguments in (f"{site.url}/a", "doubled"), (f"{site.url}/a/layers/doubled",):
        layer = open_data(*arguments)
        assert_array_equal(layer, 2 * COUNTS)
        assert list(layer.obs.values) == list(anndata.read_zarr(site.folder / "a").obs_names)


def test_a_forbidden_chunk_is_absent_only_if_the_user_says_so(site):
    stored(site.folder / "a")[:4] = 7
    site.absent, site.query = 403, "code=sesame"
    url = f"{site.url}/a?code=sesame"
    with pytest.raises(OSError, match=r"chunk c/0/./0 .*403.*forbidden_is_absent") as caught:
        open_data(url).compute()
    assert "sesame" not in str(caught.value)
    data = open_data(url, storage_options={"forbidden_is_absent": True})
    assert_array_equal(data, zarr.open_array(site.folder / "a")[...])
    site.query = "code=renewed"
    with pytest.raises(OSError, match="not visible"):
        data.compute()


def test_a_forbidden_coordinate_is_not_left_out(site):
    climate().to_zarr(site.folder / "a")
    site.forbidden = "/lat/"
    with pytest.raises(ValueError, match="a/lat is listed, but the server forbids it"):
        open_data(f"{site.url}/a", "sst")


def test_a_bucket_that_may_be_read_but_not_listed(site, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    climate().to_zarr(site.folder / "bucket/a", zarr_format=2)
    site.absent = 403
    sst = open_data("s3://bucket/a", storage_options={"anon": True, "endpoint_url": site.url})
    xr.testing.assert_identical(sst.compute(), climate().sst)
    (site.folder / "bucket/a/sst/0.0.0").unlink()
    with pytest.raises(OSError, match="forbidden_is_absent"):
        sst.compute()
    options = {"anon": True, "endpoint_url": site.url, "forbidden_is_absent": True}
    assert open_data("s3://bucket/a", storage_options=options).isnull().all()


def test_a_wrong_token_is_a_refusal_and_is_not_shown(site):
    stored(site.folder / "a")
    site.query = "code=right"
    with pytest.raises(PermissionError, match="403") as caught:
        open_data(f"{site.url}/a?code=sesame")
    assert "sesame" not in str(caught.value)


def test_the_command_line_fits_a_url_with_a_query_and_keeps_no_token(site):
    climate().to_zarr(site.folder / "a.zarr")
    site.absent, site.query = 403, "code=sesame"
    saved = site.folder / "m.zarr"
    assert main(["fit", f"{site.url}/a.zarr?code=sesame", "-k", "2", "-o", str(saved)]) == 0
    expected = PPCA(2).fit(climate().sst).explained_variance_
    assert_allclose(load(saved).explained_variance_, expected, rtol=1e-5)
    assert not [file for file in saved.rglob("*.json") if "sesame" in file.read_text()]


def test_a_netcdf_file_with_a_query(site):
    climate().to_netcdf(site.folder / "a.nc")
    site.query = "code=sesame"
    assert_array_equal(open_data(f"{site.url}/a.nc?code=sesame"), climate().sst)


def packed(path, group=None):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    encoding = {"sst": {"chunksizes": (4, 3, 4), "zlib": True, **packing}}
    climate().drop_vars(["zone", "depth"]).to_netcdf(path, group=group, encoding=encoding)
    return xr.load_dataset(path, group=group).sst


@pytest.mark.parametrize("group", [None, "ocean"])
@pytest.mark.parametrize("remote", [False, True])
def test_kerchunk_references(site, monkeypatch, group, remote):
    hdf = pytest.importorskip("kerchunk.hdf")
    file = site.folder / "a.nc"
    expected = packed(file, group)
    with file.open("rb") as stream:
        target = f"{site.url}/a.nc" if remote else str(file)
        references = hdf.SingleHdf5ToZarr(stream, target, inline_threshold=0).translate()
    (site.folder / "a.json").write_text(json.dumps(references))
    variable = group and f"{group}/sst"
    monkeypatch.chdir(site.folder)
    opened = [
        open_data("reference://", variable, {"fo": references}),
        open_data(f"reference://{group or ''}", storage_options={"fo": "a.json"}),
        open_data("reference://" + (variable or "sst"), storage_options={"fo": "a.json"}),
    ]
    monkeypatch.chdir(site.folder.parent)
    for sst in opened:
        xr.testing.assert_allclose(pickle.loads(pickle.dumps(sst)).compute(), expected)
    file.unlink()
    with pytest.raises(OSError, match=r"Cannot read chunk .* of reference://.*a\.nc"):
        opened[0].compute()


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")
def test_a_virtualizarr_store(tmp_path):
    parsers = pytest.importorskip("virtualizarr.parsers")
    from obspec_utils.registry import ObjectStoreRegistry
    from obstore.store import LocalStore

    expected = packed(tmp_path / "a.nc")
    registry = ObjectStoreRegistry({"file://": LocalStore()})
    store = parsers.HDFParser()(f"file://{tmp_path}/a.nc", registry)
    sst = open_data(store)
    xr.testing.assert_allclose(sst.compute(), expected)
    assert sst.encoding["source"] == "ManifestStore"
    lazy = xr.open_zarr(store, consolidated=False, zarr_format=3).sst
    right = PPCA(2).fit(expected).explained_variance_
    assert_allclose(PPCA(2).fit(lazy).explained_variance_, right, rtol=1e-6)
    with pytest.raises(ValueError, match="no variable 'typo/sst'"):
        open_data(store, "typo/sst")
