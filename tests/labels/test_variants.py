"""A cohort gets the same scores however its variants are ordered, named and coded."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ppca_dask import PPCA, load, open_data, write_plink
from ppca_dask.cli import main
from ppca_dask.labels.layout import Grid
from ppca_dask.labels.variants import pair_variants
from tests.estimators.test_genomics import cohort, genotypes

KEYS = ["place", "id", "index"]
PAIRS = ["A C", "G A", "A T", "C G", "T C", "AT A", "A AT", "A C,T", "AC GT"]
D = 10 * len(PAIRS)
RNG = np.random.default_rng(0)
X = RNG.binomial(2, RNG.uniform(0.2, 0.8, (3, D))[np.arange(45) % 3]).astype(float)
X[:, :5] = [0, 2, 0, 2, 0]
TABLE = pd.DataFrame([pair.split() for pair in PAIRS * 10], columns=["ref", "alt"]).assign(
    contig=np.resize(["1", "X", "Y", "MT"], D),
    position=np.arange(D) // 4 + 1,
    id=[f"rs{j}" for j in range(D)],
)
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def labelled(x, table, key="place"):
    names = ["ref", "alt", *(["contig", "position"] if key == "place" else ["id"])]
    coords = {f"variant_{name}": ("variants", table[name].to_numpy()) for name in names}
    if key == "index":
        coords["variants"] = coords.pop("variant_id")
    return xr.DataArray(x, coords, ("samples", "variants"))


def matched(model, new, key="place"):
    """Where each new record goes. A record is "REF ALT", then optionally "contig position"."""

    def grid(records):
        rows = [(r.split() + ["1", "5", "rs5"][len(r.split()) - 2 :]) for r in records]
        table = pd.DataFrame([*rows, ["A", "C", "2", "9", "rs9"]], columns=TABLE.columns)
        x = labelled(np.zeros((1, len(table))), table.astype({"position": int}), key)
        return Grid.of(x, ["samples"])

    index, pivot = pair_variants(grid(model), grid(new))
    return [
        None if at < 0 else (at, "swapped") if turned else at
        for at, turned in zip(index[:-1].tolist(), pivot, strict=False)
    ]


def recoded(x, rng):
    """The same genotypes, as another program might have written them."""
    x, table = x.copy(), TABLE.copy()
    swap = (rng.random(D) < rng.random()) & (table["ref"].str.len() == table["alt"].str.len())
    x[:, swap] = 2 - x[:, swap]
    table.loc[swap, ["ref", "alt"]] = table.loc[swap, ["alt", "ref"]].to_numpy()
    table["alt"] = table["alt"].replace("C,T", rng.choice(["C,T", "T,C", "T,C,<NON_REF>"]))
    for column, dosage in (("alt", 0), ("ref", 2)):
        table.loc[(x == dosage).all(0), column] = rng.choice(["", ".", "0", "N", None])
    if rng.random() < 0.5:
        table[["ref", "alt"]] = table[["ref", "alt"]].apply(lambda column: column.str.lower())
    contigs = [["1", "X", "Y", "MT"], ["chr1", "chrX", "chrY", "chrM"], [1, 23, 24, 26]]
    table["contig"] = np.resize(contigs[rng.integers(3)], D)
    order = rng.permutation(D)
    return x[:, order], table.iloc[order]


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 45]), st.sampled_from(KEYS))
def test_any_reordering_swapping_and_recoding_gives_the_same_scores(seed, people, key):
    rng = np.random.default_rng(seed)
    p = X[:, 5:].mean(0) / 2
    left, values, _ = np.linalg.svd((X[:, 5:] - 2 * p) / np.sqrt(2 * p * (1 - p)))
    expected = (left * values)[:, :2]
    panel = labelled(*recoded(X, rng), key)
    model = PPCA(2, scale="binomial").fit(panel)
    signs = np.sign((model.project(panel).values * expected).sum(0))
    theirs = key if key == "place" else rng.choice(["id", "index"])
    scores = model.project(labelled(*recoded(X[:people], rng), theirs))
    assert_allclose(scores * signs, expected[:people], atol=1e-7)


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("A C", "C A", (0, "swapped")),
        ("A C", "A 0", 0),
        ("A C", "0 C", 0),
        ("A C", "C 0", (0, "swapped")),
        ("A C", "0 A", (0, "swapped")),
        ("A .", "0 A", (0, "swapped")),
        ("A C", "A G", None),
        ("A C", "C G", None),
        ("A C", "A A", None),
        ("AT A", "A .", None),
        ("AT A", "A AT", None),
        ("AT A", "0 AT", None),
        ("AT A", "AT .", 0),
        ("A AT", "A .", 0),
        ("AT A", "ATT AT", 0),
        ("I D", "D I", (0, "swapped")),
        ("A C,T", "A T,C", 0),
        ("A C,T", "A .", 0),
        ("A C,T", "A C", None),
        ("A C,T", "C A,T", None),
    ],
)
def test_alleles_mean_the_same_by_any_key_and_on_either_side(one, other, expected, key):
    assert matched([one], [other], key) == matched([other], [one], key) == [expected]


@pytest.mark.parametrize(
    ("model", "new", "expected"),
    [
        (["AT A", "A AT", "A G"], ["G A", "A AT", "AT A"], [(2, "swapped"), 1, 0]),
        (["AT A", "A G"], ["A ."], [1]),
        (["A C", "A G"], ["A 0", "C 0"], [1, (0, "swapped")]),
        (["A C"], ["A .", "C A"], [None, (0, "swapped")]),
        (["A C 0 0", "A G 0 0"], ["A G 0 0"], [None]),
        (["A C X", "A C MT"], ["A C 26", "A C 23"], [1, 0]),
        (["A C X", "A C 23"], ["A C 23"], [1]),
        (["A C X"], ["A C 23", "A C X 6"], [None, None]),
    ],
)
def test_records_that_could_be_confused(model, new, expected):
    assert matched(model, new) == expected


def test_repeated_records_pair_off_by_id():
    x = labelled(np.zeros((1, 2)), TABLE.iloc[[0, 0]])
    x = x.assign_coords(variant_id=("variants", ["probe_1", "probe_2"]))
    index, _ = pair_variants(Grid.of(x, ["samples"]), Grid.of(x[:, ::-1], ["samples"]))
    assert_array_equal(index, [1, 0])


@pytest.fixture(scope="module")
def panel():
    x = labelled(X, TABLE).assign_coords(variant_id=("variants", TABLE["id"].to_numpy()))
    return x, PPCA(2, scale="binomial").fit(x)


def test_ids_serve_where_places_are_unknown(panel):
    x, model = panel
    unplaced = x.assign_coords(
        variant_contig=("variants", ["0"] * D), variant_position=0 * x["variant_position"]
    )
    bare = xr.DataArray(X, {"variants": TABLE["id"].to_numpy()}, x.dims)
    for new in (unplaced, bare):
        assert_allclose(model.project(new[:, ::-1]), model.project(x))


def test_variants_with_no_key_must_stand_in_the_models_order(panel):
    x, model = panel
    keyless = x.drop_vars(["variant_contig", "variant_position"])
    keyless = keyless.assign_coords(variant_id=("variants", ["."] * D))
    assert_allclose(model.project(keyless), model.project(x))
    for new in (keyless[:, ::-1], keyless[:, :45]):
        with pytest.raises(ValueError, match="do not say how they pair"):
            model.project(new)


@pytest.mark.parametrize("key", KEYS)
def test_a_strand_flip_never_passes_for_a_swap(key):
    model = PPCA(2, scale="binomial").fit(labelled(X, TABLE, key))
    single = TABLE["ref"].str.len() + TABLE["alt"].str.len() == 2
    ambiguous = TABLE["ref"].str.translate(COMPLEMENT) == TABLE["alt"]
    flipped, table = single & (np.arange(D) % 2 == 0), TABLE.copy()
    for column in ("ref", "alt"):
        table.loc[flipped, column] = table[column].str.translate(COMPLEMENT)
    with pytest.warns(UserWarning, match="15 of the cohort's variants are on the other strand"):
        scores = model.project(labelled(X, table, key))
    assert_allclose(scores, model.project(np.where(flipped | ambiguous, np.nan, X)))
    with pytest.raises(ValueError, match=r"only 0 of .* other strand"):
        model.project(labelled(X, table, key)[:, flipped.to_numpy()])


def test_the_command_line_reads_plinks_unseen_allele(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = genotypes(0)
    dosage = cohort(tmp_path / "panel.vcz", calls, contig="MT")
    count = calls[:, 0].sum(1)
    alleles = np.array([["A", "0"], ["A", "C"], ["C", "0"]])[count]
    alone = np.repeat(np.where(count[:, None] == 2, 0, calls[:, 0])[:, None], calls.shape[1], 1)
    cohort(tmp_path / "alone.vcz", alone, alleles=alleles, contig="chrM")
    main(["fit", "panel.vcz", "-k", "2", "--scale", "binomial", "-o", "m.zarr"])
    main(["transform", "m.zarr", "alone.vcz", "--classical", "-o", "s.csv"])
    scores = pd.read_csv("s.csv")[["PC1", "PC2"]]
    assert_allclose(scores.iloc[0], load("m.zarr").project(dosage)[0], 1e-5)


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
@pytest.mark.parametrize("key", ["place", "id"])
def test_hapmap_is_projected_as_plink_scores_it(data_dir, tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)

    def plink(flags):
        flags += " --chr 1-3 --threads 1 --memory 640"
        command = ["plink2", "--bfile", data_dir / "hapmap3", *flags.split()]
        subprocess.run(command, check=True, capture_output=True)

    plink("--geno 0 --freq counts --pca 3 allele-wts vcols=ref,alt --nonfounders --out panel")
    weights = pd.read_table("panel.eigenvec.allele")
    weights.iloc[:, 0].to_csv("ids", index=False, header=False)
    people = pd.read_table(data_dir / "hapmap3.fam", sep=r"\s+", header=None).iloc[::400, :2]
    people.to_csv("people", sep=" ", index=False, header=False)
    new = "--extract ids --keep people --nonfounders"
    plink(f"{new} --maj-ref force --export A-transpose --out new")
    plink(
        f"{new} --read-freq panel.acount --score panel.eigenvec.allele 1 4 header-read "
        "no-mean-imputation variance-standardize --score-col-nums 5-7 --out new"
    )
    theirs = pd.read_table("new.sscore").iloc[:, -3:] * -2 / np.sqrt(np.loadtxt("panel.eigenval"))

    dosage = open_data(data_dir / "hapmap3.vcz")
    dosage = dosage[:, dosage["variant_id"].isin(weights.iloc[:, 0]).values].compute()
    rows = pd.read_table("new.traw").iloc[::-1]
    x = 2.0 - rows.iloc[:, 6:].to_numpy().T
    names = {"COUNTED": "ref", "ALT": "alt", "CHR": "contig", "POS": "position", "SNP": "id"}
    table = rows.rename(columns=names)
    assert 0.1 < np.mean(table["ref"].to_numpy()[::-1] != dosage["variant_ref"].values) < 0.9
    table.loc[(x == 0).all(0), "alt"] = "0"
    model = PPCA(3, scale="binomial", solver="gram").fit(dosage.astype(float))
    write_plink(model, labelled(x, table, key), "ours")
    ours = pd.read_table("ours.eigenvec", index_col=0).to_numpy()
    assert_allclose(ours * np.sign((ours * theirs.to_numpy()).sum(0)), theirs, atol=2e-6)
