import shutil
import subprocess
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import ppca_dask
from ppca_dask import write_plink, write_table
from ppca_dask.outputs import tables


def named(names):
    values = np.random.default_rng(0).standard_normal((len(names), 2))
    return xr.DataArray(values, {"samples": names, "component": [0, 1]})


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".tsv", "\t")])
def test_pandas_reads_back_every_name_and_digit(tmp_path, suffix, separator):
    scores = named(["NA19916", "a,b", 'say "x"', "tab\there", "two\nlines", "c\r=1", "Zoë", "1200"])
    path = tmp_path / f"scores{suffix}"
    write_table(scores.assign_coords(sample_id=("samples", scores["samples"].values)), path)
    table = pd.read_csv(path, sep=separator, index_col=0, float_precision="round_trip")
    assert list(table.columns) == ["PC1", "PC2"]
    assert list(table.index) == list(scores["samples"].values)
    assert_array_equal(table, scores)


def test_labels_that_a_spreadsheet_would_run_or_alter_stay_text(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "007", "2310009E13", "1.10"]
    risky += ["12345678901234567", "SEPT2", "MARCH1", "1-2", "'quoted"]
    scores = named(risky).assign_coords({"=note": ("samples", np.array(risky, dtype="S"))})
    with pytest.warns(UserWarning, match="apostrophe") as caught:
        write_table(scores, tmp_path / "scores.csv")
    table = pd.read_csv(tmp_path / "scores.csv")
    assert list(table["samples"]) == list(table["'=note"]) == [f"'{name}" for name in risky]
    assert len(caught) == 1


def test_ordinary_labels_and_negative_numbers_are_left_alone(tmp_path):
    names = ["AAAGCCTGGCTAAC-1", "1000012", "0", "MARCO", "2020-01-01"]
    with warnings.catch_warnings(action="error"):
        write_table(named(names).assign_coords(depth=("samples", [-5] * 5)), tmp_path / "s.csv")
    table = pd.read_csv(tmp_path / "s.csv")
    assert list(table["samples"]) == names
    assert list(table["depth"]) == [-5] * 5


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("stacked", [False, True])
def test_several_sample_dimensions_become_columns(tmp_path, calendar, stacked):
    time = xr.date_range("2000-02-28", periods=3, calendar=calendar)
    scores = xr.DataArray(
        np.arange(12.0).reshape(2, 2, 3),
        {"member": ["a", "b"], "time": time, "height": 2.0, "run": ("member", [7, 8])},
        ("component", "member", "time"),
    )
    write_table(scores.stack(s=["member", "time"]) if stacked else scores, tmp_path / "s.csv")
    table = pd.read_csv(tmp_path / "s.csv")
    assert list(table.columns) == ["member", "time", "run", "PC1", "PC2"]
    assert list(table["member"]) == list("aaabbb")
    assert list(table["run"]) == [7, 7, 7, 8, 8, 8]
    assert table["time"][5].startswith("2000-02-30" if calendar == "360_day" else "2000-03-01")
    assert_array_equal(table["PC2"], np.arange(6, 12))


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, lambda x: da.from_array(x, (2, 2))])
def test_unlabelled_samples_are_numbered_across_batches(tmp_path, monkeypatch, wrap):
    monkeypatch.setattr("ppca_dask.outputs.blockwise.VALUES_PER_BATCH", 4)
    values = np.arange(10.0).reshape(5, 2)
    values[3] = np.nan
    write_table(wrap(values), tmp_path / "s.csv")
    assert_array_equal(pd.read_csv(tmp_path / "s.csv"), np.c_[np.arange(5), values])


def test_unknown_chunk_sizes(tmp_path):
    lazy = da.from_array(np.arange(10.0).reshape(5, 2), (2, 2))
    lazy = lazy[lazy[:, 0] > 3]
    write_table(lazy, tmp_path / "s.csv")
    assert list(pd.read_csv(tmp_path / "s.csv")["PC1"]) == [4, 6, 8]
    assert np.isnan(lazy.shape[0])


def test_times_have_one_format_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("ppca_dask.outputs.blockwise.VALUES_PER_BATCH", 2)
    time = pd.date_range("2000-01-01", periods=3, freq="12h")
    write_table(named(time), tmp_path / "s.csv")
    assert list(pd.to_datetime(pd.read_csv(tmp_path / "s.csv")["samples"])) == list(time)


def test_lazy_scores_are_streamed_and_each_chunk_is_computed_once(tmp_path, monkeypatch):
    monkeypatch.setattr("ppca_dask.outputs.blockwise.VALUES_PER_BATCH", 30)
    events = []
    columns = tables._score_rows
    monkeypatch.setattr(tables, "_score_rows", lambda b: events.append("write") or columns(b))
    lazy = da.ones((50, 2), chunks=(10, 2))
    lazy = lazy.map_blocks(lambda block: events.append("read") or block, meta=lazy._meta)
    write_table(lazy, tmp_path / "s.csv")
    assert events == ["read", "read", "write"] * 2 + ["read", "write"]


def test_a_failed_or_refused_write_leaves_the_old_table(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("old")
    with pytest.raises(FileExistsError):
        write_table(named(["a"]), path)
    broken = da.ones((2, 2)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ZeroDivisionError):
        write_table(broken, path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    write_table(named(["a"]), path, overwrite=True)
    assert path.read_text().startswith("samples,PC1,PC2\na,")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.csv or \.tsv"):
        write_table(named(["a"]), tmp_path / "s.xlsx")


class Known:
    """A model whose scores are its input."""

    explained_variance_ = np.array([4.0, 1.0])
    n_samples_ = 4
    n_features_observed_ = 8

    def project(self, x):
        return x


def test_plink_files_scale_new_samples_as_the_training_ones(tmp_path):
    write_plink(Known(), named(["007", "b"]).copy(data=[[2, -1], [8, np.nan]]), tmp_path / "v1.2")
    eigenvec = (tmp_path / "v1.2.eigenvec").read_text()
    assert eigenvec == "#IID\tPC1\tPC2\n007\t0.5\t-0.5\nb\t2\tnan\n"
    assert (tmp_path / "v1.2.eigenval").read_text() == "2\n0.5\n"


def test_plink_files_are_written_together_or_not_at_all(tmp_path):
    with pytest.raises(ValueError, match="white space, got 'a b'"):
        write_plink(Known(), named(["a b"]), tmp_path / "p")
    with pytest.raises(ValueError, match="one sample dimension"):
        write_plink(Known(), named(["a"]).expand_dims("member"), tmp_path / "p")
    (tmp_path / "p.eigenvec").write_text("old")
    with pytest.raises(FileExistsError):
        write_plink(Known(), named(["a"]), tmp_path / "p")
    assert [file.name for file in tmp_path.iterdir()] == ["p.eigenvec"]


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_plink_files_match_plink2(tmp_path):
    random = np.random.default_rng(0)
    dosage = random.binomial(2, random.uniform(0.2, 0.8, (3, 200))[np.arange(60) % 3])
    names = [f"S{number}" for number in range(60)]
    calls = np.array(["0/0", "0/1", "1/1"])[dosage.T]
    rows = [["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]]
    rows += [["1", str(j + 1), f"v{j}", *"AG...", "GT", *row] for j, row in enumerate(calls)]
    (tmp_path / "c.vcf").write_text("\n".join(["##fileformat=VCFv4.2", *map("\t".join, rows), ""]))
    flags = "--vcf c.vcf --pca 2 --threads 1 --memory 640 --out theirs"
    subprocess.run(["plink2", *flags.split()], cwd=tmp_path, check=True, capture_output=True)

    x = xr.DataArray(dosage, {"samples": names}, ("samples", "variants"))
    write_plink(ppca_dask.PPCA(2, scale="binomial").fit(x), x, tmp_path / "ours")

    ours, theirs = (
        pd.read_table(tmp_path / f"{n}.eigenvec", index_col=0) for n in ("ours", "theirs")
    )
    pd.testing.assert_frame_equal(ours * np.sign((ours * theirs).sum()), theirs, atol=1e-5)
    ours, theirs = (np.loadtxt(tmp_path / f"{n}.eigenval") for n in ("ours", "theirs"))
    assert_allclose(ours, theirs, rtol=2e-5)


def test_one_component_and_a_pair_with_its_covariance(tmp_path):
    scores = named(["a", "b", "c"])
    write_table(scores.sel(component=1), tmp_path / "one.csv")
    assert_allclose(pd.read_csv(tmp_path / "one.csv")["PC2"], scores[:, 1])
    covariance = np.arange(12.0).reshape(3, 2, 2)
    write_table((scores, covariance), tmp_path / "pair.csv")
    assert_array_equal(pd.read_csv(tmp_path / "pair.csv")["cov_PC1_PC2"], covariance[:, 0, 1])


@pytest.mark.parametrize("variable", [None, ["a", "b", "c"]])
@pytest.mark.parametrize("return_std", [False, True])
def test_a_filled_table(tmp_path, variable, return_std):
    given = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=list("abc"))
    given.iloc[3, 1] = np.nan
    given.assign(id=list("ABCDEFGHIJKLMNOPQRST")).to_csv(tmp_path / "in.csv", index=False)
    data = ppca_dask.open_data(tmp_path / "in.csv", variable)
    write_table(ppca_dask.PPCA(1).fit(data).impute(data, return_std=return_std), tmp_path / "t.csv")
    found = pd.read_csv(tmp_path / "t.csv")
    assert list(found) == [*given, "id", *(f"{name}_std" for name in given if return_std)]
    assert found.notna().all(axis=None)
    assert_allclose(found[list(given)].where(given.notna()), given)


def test_an_interval_is_not_taken_for_a_deviation(tmp_path):
    low = xr.DataArray(
        np.zeros((3, 2)), {"id": list("xyz"), "feature": list("ab")}, name="data_low"
    )
    write_table((low, (low + 1).rename("data_high")), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split()[:2] == [
        "id,a_low,b_low,a_high,b_high",
        "x,0.0,0.0,1.0,1.0",
    ]


def test_a_filled_frame_keeps_the_names_of_its_columns(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 3))
    values[3, 1] = np.nan
    given = pd.DataFrame(values, pd.Index(range(100, 120), name="plot"), ["clay", "silt", "sand"])
    filled = ppca_dask.PPCA(1).set_output(transform="pandas").fit(given).impute(given)
    write_table(filled, tmp_path / "t.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv", index_col=0), filled)
    ppca_dask.write_netcdf(filled, tmp_path / "t.nc")
    found = xr.load_dataarray(tmp_path / "t.nc").to_pandas()
    pd.testing.assert_frame_equal(
        found, filled, check_names=False, check_index_type=False, check_column_type=False
    )


def test_unlabelled_scores_go_to_netcdf_with_their_covariance(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 5))
    scores, covariance = ppca_dask.PPCA(2).fit(x).project(x, return_cov=True)
    ppca_dask.write_netcdf((scores, covariance), tmp_path / "t.nc")
    found = xr.load_dataset(tmp_path / "t.nc")
    assert_array_equal(found["scores"], scores)
    assert_array_equal(found["covariance"], covariance)


def test_several_results_over_the_components_are_refused_by_name(tmp_path):
    both = xr.Dataset({"slope": named(["a", "b"]), "p_value": named(["a", "b"])})
    with pytest.raises(ValueError, match=r"one of \['slope', 'p_value'\]"):
        write_table(both, tmp_path / "t.csv")
