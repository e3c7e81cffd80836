import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from ppca_dask.sources.opening import open_data
from tests.sources.test_opening import is_bare_read

nan = np.nan


def dosage_of(call):
    alleles = [allele for allele in call if allele != -2]
    if not alleles or -1 in alleles:
        return nan
    return sum(allele > 0 for allele in alleles) * len(call) / len(alleles)


def cohort(path, calls, zarr_format=3):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("call_genotype", data=calls, chunks=(7, 4, calls.shape[2]), fill_value=-1)
    return group


@pytest.mark.parametrize("ploidy", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["i1", "i2"])
def test_dosages_match_a_count_call_by_call(tmp_path, monkeypatch, ploidy, dtype):
    monkeypatch.setattr("ppca_dask.sources.dosages._SLICE_CALLS", 5)
    calls = np.random.default_rng(0).choice([-2, -1, 0, 0, 1, 1, 2, 127], (20, 9, ploidy))
    calls[:7] = abs(calls[:7] + 1) % 3
    cohort(tmp_path, calls.astype(dtype))
    dosage = open_data(tmp_path)
    expected = np.array([[dosage_of(call) for call in row] for row in calls.tolist()], "f4").T
    assert is_bare_read(dosage)
    assert dosage.chunks == ((4, 4, 1), (7, 7, 6))
    assert (dosage.name, dosage.dims) == ("dosage", ("samples", "variants"))
    assert dosage.attrs == {"ploidy": ploidy}
    assert_array_equal(dosage.values, expected, strict=True)
    assert_array_equal(dosage[2:7, [15, 3]], expected[2:7, [15, 3]])


def test_labels_of_an_older_store(tmp_path):
    group = cohort(tmp_path, np.zeros((3, 2, 2), "i1"), zarr_format=2)
    group.attrs["contigs"] = ["chr1", "chrX"]
    group["sample_id"] = np.array(["007", "NA"])
    group["variant_contig"] = np.array([0, 1, 1], "i1")
    group["variant_allele"] = np.array([["A", "C", "GT"], ["T", "", ""], ["G", "", "A"]], "S")
    dosage = open_data(tmp_path / "call_genotype")
    assert list(dosage.indexes["samples"]) == list(dosage.sample_id.values) == ["007", "NA"]
    assert list(dosage.variant_contig.values) == ["chr1", "chrX", "chrX"]
    assert list(dosage.variant_ref.values) == ["A", "T", "G"]
    assert list(dosage.variant_alt.values) == ["C,GT", "", "A"]

    with pytest.raises(ValueError, match="Choose from: 'dosage'"):
        open_data(tmp_path, "call_DP")
    group["variant_position"] = np.arange(4)
    with pytest.raises(ValueError, match="calls for 3 labels"):
        open_data(tmp_path)


def test_mixed_ploidy(data_dir):
    dosage = open_data(data_dir / "mixed_ploidy.vcz")
    expected = [[1.5, 3, 3], [0, 3, 0], [1.5, 0, 3], [nan] * 3, [nan, 0, nan], [2, 0, 3]]
    assert_array_equal(dosage.T, expected)
    assert list(dosage.variant_alt.values) == ["C,G", "C", "C", "C", "C", "C,G"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("store", ["hapmap3.vcz", "vcf_spec_example.vcz"])
def test_real_cohorts(data_dir, store):
    group = zarr.open_group(data_dir / store, mode="r")
    dosage = open_data(data_dir / store)
    calls = group["call_genotype"][-40:].tolist()
    assert_array_equal(dosage.T[-40:], [[dosage_of(call) for call in row] for row in calls])
    assert list(dosage.samples.values) == list(group["sample_id"][:])
    assert list(dosage.variant_id.values) == list(group["variant_id"][:])
    contigs = group["contig_id"][:][group["variant_contig"][:]]
    assert list(dosage.variant_contig.values) == list(contigs)
    assert_array_equal(dosage.variant_position, group["variant_position"][:])


@pytest.mark.parametrize("fill", [None, 0])
def test_a_lost_chunk_does_not_pass_for_reference_calls(tmp_path, fill):
    calls = np.ones((1001, 400, 2), "i1")
    calls[-1] = 0
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("call_genotype", data=calls, chunks=(500, 400, 2), fill_value=fill)
    assert not (tmp_path / "call_genotype" / "2.0.0").exists()
    assert_array_equal(open_data(tmp_path), calls.sum(axis=2).T)
    (tmp_path / "call_genotype" / "1.0.0").unlink()
    with pytest.raises(OSError, match=r"1\.0\.0 of \S*call_genotype is missing"):
        open_data(tmp_path).compute()


def test_a_few_rare_variants_may_leave_a_chunk_unwritten(tmp_path):
    calls = np.zeros((12, 20_000, 2), "i1")
    calls[:, 5, 0] = 1
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("call_genotype", data=calls, chunks=(1000, 10_000, 2))
    assert_array_equal(open_data(tmp_path), calls.sum(axis=2).T)
