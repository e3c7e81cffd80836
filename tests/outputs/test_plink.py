"""PLINK's eigenvalues, where some variants say nothing."""

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppca_dask import PPCA, load, write_plink
from ppca_dask.cli import main
from tests.estimators.test_genomics import D, N, cohort, genotypes

pytestmark = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")


def plink_eigenvalues(calls):
    header = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    with open("c.vcf", "w") as file:
        print("##fileformat=VCFv4.2", file=file)
        print(*header, *(f"s{i}" for i in range(N)), sep="\t", file=file)
        for j, row in enumerate(np.array(["0/0", "0/1", "1/1", "./.", "./."])[calls.sum(2)]):
            print(1, j + 1, f"v{j}", *"AC...", "GT", *row, sep="\t", file=file)
    flags = "--vcf c.vcf --pca 2 --threads 1 --memory 640 --out theirs"
    subprocess.run(["plink2", *flags.split()], check=True, capture_output=True)
    return np.loadtxt("theirs.eigenval")


@pytest.mark.parametrize("call", [(0, 0), (1, 1), (0, 1), (-1, -1)], ids=str)
def test_a_fifth_of_the_variants_do_not_vary(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    calls = genotypes(0)
    calls[::5] = call
    dosage = cohort(tmp_path / "c.vcz", calls)
    flags = "fit c.vcz -k 2 --scale binomial -o m.zarr --scores cli.eigenvec"
    main(flags.split())
    write_plink(load("m.zarr"), dosage, "saved")
    for prefix in ("cli", "saved"):
        assert_allclose(np.loadtxt(f"{prefix}.eigenval"), plink_eigenvalues(calls), 2e-5)


def test_variants_of_zero_weight_are_excluded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls, kept = genotypes(0), np.arange(D) % 2 == 0
    calls[::5] = 0
    dosage = cohort(tmp_path / "c.vcz", calls)
    write_plink(PPCA(2, scale="binomial", weights=1.0 * kept).fit(dosage), dosage, "ours")
    assert_allclose(np.loadtxt("ours.eigenval"), plink_eigenvalues(calls[kept]), 2e-5)
