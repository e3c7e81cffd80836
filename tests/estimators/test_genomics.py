"""Cohorts as geneticists keep them, and sparse counts."""

import anndata
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ppca_dask import PPCA, load, open_data
from tests.memory import peak_growth

N, D = 120, 600


def genotypes(missing=0.02):
    """Allele indices (variants, samples, 2) of two populations, which alternate."""
    rng = np.random.default_rng(0)
    frequency = (rng.uniform(0.2, 0.8, (D, 1)) + rng.normal(0, 0.1, (D, 2))).clip(0.05, 0.95)
    calls = (rng.random((D, N, 2)) < np.tile(frequency, N // 2)[..., None]).astype("i1")
    calls[0], calls[1] = 0, 1
    calls[rng.random((D, N)) < missing] = -1
    return calls


def cohort(path, calls, position=None, alleles=None, contig="1"):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    arrays = {
        "call_genotype": (calls, ["variants", "samples", "ploidy"]),
        "variant_position": (np.arange(len(calls)) if position is None else position, ["variants"]),
        "variant_contig": (np.zeros(len(calls), "i1"), ["variants"]),
        "variant_id": (np.full(len(calls), "."), ["variants"]),
        "variant_allele": (
            np.tile(["A", "C"], (len(calls), 1)) if alleles is None else alleles,
            ["variants", "alleles"],
        ),
        "contig_id": (np.array([contig]), ["contigs"]),
        "sample_id": (np.array([f"s{i}" for i in range(N)]), ["samples"]),
    }
    for name, (values, dims) in arrays.items():
        chunks = (250, *values.shape[1:])
        group.create_array(name, data=values, chunks=chunks, attributes={"_ARRAY_DIMENSIONS": dims})
    return open_data(path)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    dosage = cohort(folder / "a.vcz", genotypes())
    PPCA(2, scale="binomial").fit(dosage).save(folder / "model")
    return dosage, load(folder / "model")


def test_binomial_scale_on_a_lazy_subset(tmp_path):
    dosage = cohort(tmp_path, genotypes(0))
    subset = dosage.sel(samples=dosage["samples"][::-2]).isel(variants=np.arange(D) % 3 < 2)
    model = PPCA(2, scale="binomial").fit(subset)
    x = subset.values[:, 2:].astype(float)
    p = x.mean(0) / 2
    values = np.linalg.svd((x - 2 * p) / np.sqrt(2 * p * (1 - p)), compute_uv=False)
    assert_allclose(model.explained_variance_, values[:2] ** 2 / len(x), 1e-5)
    assert model.n_features_fitted_ == x.shape[1]
    assert_array_equal(model.loadings_[:, :2], 0)
    assert_array_equal(model.reconstruct(subset)[:, :2], subset[:, :2])


def test_batches_that_differ_in_missing_rate_do_not_separate(tmp_path):
    batch = np.arange(N) < N // 2
    dosage = cohort(tmp_path, genotypes(np.where(batch, 0.2, 0.01)))

    def correlations(x):
        scores = PPCA(3, scale="binomial").fit_transform(x).values
        return abs(np.corrcoef([batch, np.arange(N) % 2, *scores.T])[:2, 2:])

    with_batch, with_population = correlations(dosage)
    assert with_population[0] > 0.95
    assert with_batch.max() < 0.25
    assert correlations(dosage.fillna(0))[0].max() > 0.8


def test_new_cohort_in_another_order_with_swapped_alleles(fitted, tmp_path):
    dosage, model = fitted
    order = np.random.default_rng(1).permutation(D)[:400]
    calls, alleles, position = genotypes()[order], np.tile(["A", "C"], (400, 1)), order.copy()
    alleles[::3] = ["C", "A"]
    calls[::3] = np.where(calls[::3] < 0, -1, 1 - calls[::3])
    position[:10] += D
    alleles[10:20] = ["A", "G"]
    new = cohort(tmp_path, calls, position, alleles, contig="chr1")
    same = dosage.where(np.isin(np.arange(D), order[20:]))
    for name in ("transform", "project", "score_samples"):
        xr.testing.assert_allclose(getattr(model, name)(new), getattr(model, name)(same), atol=1e-6)
    filled, std = (result.values[:, 20:] for result in model.impute(new, True))
    expected, expected_std = (result.values[:, order[20:]] for result in model.impute(same, True))
    assert_allclose(filled, np.where(alleles[20:, 0] == "C", 2 - expected, expected), atol=1e-5)
    assert_allclose(std, expected_std, atol=1e-5)
    assert_array_equal(model.impute(new)[:, :20], new[:, :20])


def test_too_little_overlap_gives_the_count(fitted):
    dosage, model = fitted
    with pytest.raises(ValueError, match="only 59 of the model's 600"):
        model.transform(dosage[:, :59])
    with pytest.raises(ValueError, match="only 0 of the model's 600"):
        model.transform(dosage.assign_coords(variant_position=dosage["variant_position"] + D))
    with pytest.raises(ValueError, match="ploidy 4"):
        model.transform(dosage.assign_attrs(ploidy=4))


def test_weights_follow_the_variants(fitted):
    dosage, _ = fitted
    weights = (dosage["variant_position"] + 1.0).rename(None)
    dosage = dosage.fillna(0)
    models = [PPCA(2, weights=given).fit(dosage) for given in (weights[::-1], weights.values)]
    xr.testing.assert_identical(*(model.components_ for model in models))
    with pytest.raises(ValueError, match=r"\['variant_position'\] differ from the weights'"):
        PPCA(2, weights=weights[[1, 1, 0]]).fit(dosage[:, [0, 1, 1]])


def test_raw_calls_are_refused(tmp_path):
    cohort(tmp_path, genotypes())
    raw = xr.open_zarr(tmp_path, consolidated=False)
    for data in (raw, raw["call_genotype"]):
        with pytest.raises(ValueError, match=r"allele indices.*open_data"):
            PPCA(2).fit(data)


@pytest.mark.parametrize("store", ["vcf_spec_example.vcz", "mixed_ploidy.vcz"])
def test_tiny_real_cohorts_give_finite_scores(data_dir, store):
    dosage = open_data(data_dir / store)
    assert np.isfinite(PPCA(1, scale="binomial").fit_transform(dosage)).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_layers_of_single_cells(tmp_path, container):
    counts = np.random.default_rng(0).poisson(np.outer(np.arange(80) % 4, np.arange(30) % 3) / 2)
    cells = anndata.AnnData(np.zeros(counts.shape, "f4"), layers={"counts": container(counts)})
    cells.write_zarr(tmp_path / "a")
    data = open_data(tmp_path / "a", "counts")
    model, plain = PPCA(2, scale="std").fit(data), PPCA(2, scale="std").fit(counts)
    assert_allclose(model.project(data), plain.project(counts), atol=1e-8)
    assert_allclose(model.project(data[:9, ::-1]), plain.project(counts[:9]), atol=1e-8)
    assert model.components_.indexes["var"].equals(cells.var_names)
    assert_allclose(model.project(anndata.AnnData(container(counts))), model.project(data))


def test_sparse_data_is_never_dense_as_a_whole(tmp_path):
    n, d, rng = 30_000, 5000, np.random.default_rng(0)
    columns = np.column_stack([np.arange(n) % 3, rng.integers(3, d, (n, 4))])
    values = np.tile([9.0, 1, 1, 1, 1], n)
    x = sparse.csr_matrix((values, columns.ravel(), np.arange(n + 1) * 5), (n, d))
    anndata.AnnData(x).write_zarr(tmp_path / "a")
    for data in (x, open_data(tmp_path / "a")):
        model = PPCA(2, memory_limit="100MB")
        peak, scores = peak_growth(lambda: np.asarray(model.fit(data).project(data)))  # noqa: B023
        assert_allclose(scores.var(0), 27, 1e-3)
        assert peak < 8 * n * d / 20


def test_a_person_called_alone_has_no_alternate_where_they_carry_none(fitted):
    dosage, model = fitted
    person = dosage[:1].compute()
    carries = person.values[0]
    alone = person.copy(data=np.where(carries == 2, 0, carries)[None]).assign_coords(
        variant_ref=("variants", np.where(carries == 2, "C", "A")),
        variant_alt=("variants", np.where(carries == 1, "C", "")),
    )
    assert_allclose(model.project(alone), model.project(person), 1e-6)


def test_swapped_alleles_are_flipped_beside_other_variables(fitted):
    dosage = fitted[0].compute()
    traits = xr.DataArray(np.random.default_rng(0).normal(size=(N, 3)), dims=("samples", "trait"))
    joint = xr.Dataset({"traits": traits, "dosage": dosage})
    swapped = joint.assign(dosage=2 - dosage).isel(variants=slice(None, None, -1))
    swapped = swapped.rename(variant_ref="variant_alt", variant_alt="variant_ref")
    model = PPCA(2, scale="std").fit(joint)
    assert_allclose(model.project(swapped), model.project(joint), atol=1e-5)
