import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"

# Each runs in its notebook's namespace, and holds the notebook to what its text says.
CLAIMS = {
    "climate_on_a_cluster": """
assert abs(np.corrcoef(scores[:, 0], np.cos(2 * np.pi * year / 4))[0, 1]) > 0.99
assert abs(np.corrcoef(scores[:, 1], year)[0, 1]) > 0.99
largest_from_noise = 0.3**2 * (1 + np.sqrt(loaded.n_features_fitted_ / loaded.n_samples_)) ** 2
assert loaded.explained_variance_[2] < largest_from_noise < loaded.explained_variance_[1] / 10
""",
    "genotypes": """
assert abs(np.corrcoef(naive[:, 0], batch)[0, 1]) > 0.95
assert (scores.groupby("population").var() < 0.05 * scores.var("samples")).all()
""",
    "gap_filling": """
assert np.sqrt(np.mean(error**2)) < 0.11
assert 0.94 < coverage < 0.96
""",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=600, startup_timeout=300).execute(cwd=tmp_path)
    nbformat.write(notebook, tmp_path / path.name)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    assert re.search(r"pass \d+: \w+ 100%", printed)
    if "Client(" not in path.read_text():  # A cluster logs complaints on a busy machine.
        assert [output.text for output in outputs if output.get("name") == "stderr"] == []
        assert re.search(r"objective -?[\d.]+, residual \d", printed)
    shown = [output.data for output in outputs if "data" in output]
    assert any("image/png" in data for data in shown)
    assert any("noise variance" in data.get("text/html", "") for data in shown)
