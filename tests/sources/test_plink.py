import pickle
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import open_data
from ppca_dask.engine.stored import reader_of
from tests.sources.filesets import dosages, write_bed
from tests.web_fixture import web  # noqa: F401

nan = np.nan
VCF = """##fileformat=VCFv4.2
##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT 007 NA c
""".replace(" ", "\t")


def plink2(folder, flags):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    command = ["plink2", "--silent", "--threads", "1", "--memory", "640", "--allow-extra-chr"]
    subprocess.run([*command, *flags.split()], cwd=folder, check=True)


def from_vcf(folder, lines, flags="", made=""):
    (folder / "in.vcf").write_text(VCF + lines.replace(" ", "\t"))
    plink2(folder, f"--vcf in.vcf {flags} --make-pgen {made} --out a")
    return open_data(folder / "a.pgen")


@pytest.mark.parametrize("n", [1, 4, 37])
def test_any_member_opens_the_calls_and_their_labels(tmp_path, n):
    x = dosages(n, 120)
    write_bed(tmp_path / "a.v1", x)
    for member in ("a.v1.bed", "a.v1.bim", "a.v1.fam", "a.v1", "a.v1.*"):
        found = open_data(tmp_path / member)
        assert_array_equal(found.values, x, strict=True)
    assert (found.name, found.dims, found.attrs) == (
        "dosage",
        ("samples", "variants"),
        {"ploidy": 2},
    )
    first = {name: label.item() for name, label in found[0, 0].coords.items()}
    assert first == {
        **{"samples": "p0", "sample_id": "p0", "family_id": "f0", "variant_id": "1:5"},
        **{"variant_contig": "1", "variant_position": 5, "variant_ref": "A", "variant_alt": "C"},
    }
    part = pickle.loads(pickle.dumps(found[n // 3 :, [3, 4, 90]]))
    assert_array_equal(part, x[n // 3 :, [3, 4, 90]])


def test_real_files_agree_with_vcf_zarr_and_with_their_pgen(data_dir, tmp_path):
    bed, store = (open_data(data_dir / f"hapmap3.{end}") for end in ("bed", "vcz"))
    xr.testing.assert_equal(bed.drop_vars("family_id"), store)
    plink2(tmp_path, f"--bfile {data_dir}/hapmap3 --make-pgen --out a")
    pgen = open_data(tmp_path / "a.pgen")
    xr.testing.assert_equal(pgen, bed)
    assert reader_of(pgen.data).packed
    assert_array_equal(pgen[5:900:7, 100:200], bed[5:900:7, 100:200])


@pytest.mark.parametrize("made", ["", "vzs"])
def test_pgen_counts_all_alternates_alike_on_any_contig(tmp_path, made):
    lines = "NC_1.2 5 . A C,G . . . GT 0|1 1/2 ./.\nNC_1.2 9 b T TA . . . GT 1|1 0|0 1|0\n"
    found = from_vcf(tmp_path, lines, made=made)
    assert_array_equal(found, [[1, 2], [2, 0], [nan, 1]])
    assert reader_of(found.data).packed
    assert "family_id" not in found.coords
    assert list(found.sample_id.values) == ["007", "NA", "c"]
    assert list(found.variant_alt.values) == ["C,G", "TA"]
    assert set(found.variant_contig.values) == {"NC_1.2"}


def test_a_quote_may_be_part_of_an_id(tmp_path):
    lines = '1 5 "a A C . . . GT 0/1 1/1 0/0\n1 9 b" T G . . . GT 1/1 0/0 0/1\n'
    assert list(from_vcf(tmp_path, lines).variant_id.values) == ['"a', 'b"']


def test_pgen_gives_dosages_where_it_has_them_and_merges_with_calls(tmp_path):
    lines = "1 5 a A C . . . GT 0/1 1/1 ./.\n1 15 b C A . . . GT:DS 0/1:0.75 1/1:1.9 ./.:.\n"
    expected = np.array([[1, 0.75], [2, 1.9], [nan, nan]])
    assert_allclose(from_vcf(tmp_path, lines, "dosage=DS"), expected, atol=1e-4)
    x = dosages(2, 2, missing=0)
    both = open_data([write_bed(tmp_path / "z", x), tmp_path / "a.pgen"])
    assert_allclose(both, np.vstack([x, abs([0, 2] - expected)]), atol=1e-4)
    assert list(both.family_id.values) == ["f0", "f0", "0", "0", "0"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: (text.replace("\n", "\t\t\r") + "\t\t\t\r").encode("cp1252"),
        lambda text: "".join(";".join(x.split()) + ";\n" for x in [*text.split("\n")]).encode(),
        lambda text: "\n".join(
            '"' + '","'.join(x.split()) + '"' for x in text.splitlines()
        ).encode(),
    ],
)
def test_tables_as_windows_and_spreadsheets_save_them(tmp_path, saved):
    people = [("01", "Zoë"), ("NA", "1e5"), ("NA", "007")]
    clean = open_data(write_bed(tmp_path / "a", dosages(3, 4), people))
    assert list(zip(clean.family_id.values, clean.sample_id.values, strict=True)) == people
    for table in (tmp_path / "a.fam", tmp_path / "a.bim"):
        table.write_bytes(saved(table.read_text("utf-8")))
    xr.testing.assert_identical(open_data(tmp_path / "a.bed"), clean)


def test_spaces_after_an_id_are_no_part_of_it(tmp_path):
    path = write_bed(tmp_path / "a", dosages(2, 4))
    path.with_suffix(".fam").write_text("#FID\tIID\nf \tAnn Lee \ng\tBo\n")
    found = open_data(path)
    assert [*found.family_id.values, *found.sample_id.values] == ["f", "g", "Ann Lee", "Bo"]


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("bed", lambda data: data[:-1], "cut short"),
        ("bed", lambda data: b"\x6c\x1b\x00" + data[3:], "sample by sample"),
        ("bed", lambda data: b"chr1\t5\t9\n", "does not begin"),
        ("fam", lambda data: data[: data.index(b"f4 p9")], "more samples than the 9"),
        ("fam", lambda data: data + b"x y 0 0 0 -9\n", "fewer samples than the 11"),
        ("fam", lambda data: data * 2, "20 samples"),
        ("fam", lambda data: data.replace(b"p3", b"p 3"), "line 4"),
        ("fam", lambda data: b"", "Cannot read .*a.fam"),
        ("bim", lambda data: data[:-4], "lacks a field"),
        ("bim", lambda data: data[data.index(b"\n") + 1 :], "119 variants"),
        ("bim", lambda data: data.replace(b"\t25\t", b"\t2.5E+01\t"), r"2.5E\+01.* of 1:25"),
    ],
)
def test_files_that_are_damaged_or_disagree_are_refused(tmp_path, suffix, damage, message):
    bed = write_bed(tmp_path / "a", dosages(10, 120))
    file = bed.with_suffix(f".{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=message):
        open_data(bed)


def test_a_pgen_that_is_cut_short_or_disagrees_is_refused(tmp_path):
    write_bed(tmp_path / "a", dosages(10, 120))
    plink2(tmp_path, "--bfile a --make-pgen --out b")
    pgen, psam = tmp_path / "b.pgen", tmp_path / "b.psam"
    for size in (-1, 40, 5):
        pgen.write_bytes(pgen.read_bytes()[:size])
        with pytest.raises(ValueError, match="cut short"):
            open_data(pgen)
    plink2(tmp_path, "--bfile a --make-pgen --out b")
    psam.write_text(psam.read_text() + "x\ty\tNA\n")
    with pytest.raises(ValueError, match=r"holds 10 samples .* list 11"):
        open_data(pgen)
    psam.unlink()
    with pytest.raises(FileNotFoundError, match=r"needs .*b\.psam"):
        open_data(pgen)


def test_links_and_variants_that_are_marked_as_left_out(tmp_path):
    x = dosages(5, 3)
    write_bed(tmp_path / "a", x, sites=[("1", at, "C", "A") for at in (5, -7, 9)])
    for number, suffix in enumerate(("bed", "bim", "fam")):
        link = tmp_path / f"a.{suffix}"
        link.symlink_to(link.rename(tmp_path / f"blob{number}"))
    assert_array_equal(open_data(tmp_path / "a.bed"), x[:, [0, 2]])


def test_a_pattern_joins_chromosomes_in_order_and_samples_by_name(tmp_path):
    x, people = dosages(9, 12), [(f"f{i}", "child") for i in range(9)]
    orders = {"1": range(9), "2": range(8, -1, -1), "10": range(9), "Y": [1, 4]}
    for k, (contig, order) in enumerate(orders.items()):
        sites = [(contig, at, "C", "A") for at in (1, 2, 3)]
        part = x[order, 3 * k : 3 * k + 3]
        write_bed(tmp_path / f"chr{contig}", part, [people[i] for i in order], sites)
    x[[0, 2, 3, 5, 6, 7, 8], 9:] = nan
    found = open_data(tmp_path / "chr*.bed")
    assert list(found.variant_contig.values[::3]) == list(orders)
    assert_array_equal(found, x)
    assert_array_equal(found[2:7, 2:10], x[2:7, 2:10])


def test_cohorts_merge_by_site_and_allele(tmp_path):
    a, b = dosages(35, 4), dosages(6, 4, seed=1)
    a[:, 3] *= 0
    sites = [("1", 1, "C", "A"), ("1", 2, "G", "T"), ("1", 3, "C", "A"), ("1", 4, "0", "G")]
    first = write_bed(tmp_path / "a", a, sites=sites)
    sites = [("chr1", 2, "T", "G"), ("chr1", 1, "C", "A"), ("1", 3, "G", "A"), ("1", 4, "G", "A")]
    second = write_bed(tmp_path / "b", b, [("x", f"p{i}") for i in range(6)], sites)
    expected = np.full((41, 5), nan)
    expected[:35, :4] = a
    expected[35:, [1, 0, 4, 3]] = abs([2, 0, 0, 2] - b)
    found = open_data([first, second])
    assert_array_equal(found, expected)
    assert list(found.variant_alt.values) == ["C", "G", "C", "A", "G"]
    with pytest.raises(ValueError, match=r"both hold the calls of 6 sample\(s\), such as p0"):
        open_data([first, write_bed(tmp_path / "c", b, sites=sites)])


def test_a_table_with_a_header_may_have_other_columns_and_empty_cells(tmp_path):
    bed = write_bed(tmp_path / "a", dosages(2, 3))
    bed.with_suffix(".fam").write_text("place\tiid\tfid\nNew York\tp 0\tx\n\tp1\ty\n")
    found = open_data(bed)
    assert (list(found.family_id.values), list(found.samples.values)) == (["x", "y"], ["p 0", "p1"])


def test_a_fileset_on_a_server(tmp_path, web):  # noqa: F811
    write_bed(tmp_path / "a", x := dosages(9, 20))
    assert_array_equal(open_data(f"{web.url}/a.bed")[:, 3:], x[:, 3:])
    web.ranges = "suffixes only"
    with pytest.raises((OSError, ValueError)):
        open_data(f"{web.url}/a.bed").load()
