"""Each notebook runs from top to bottom in a fresh kernel."""

from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipyleaflet")

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code), "commit notebooks without their outputs"
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in code) == 1

    monkeypatch.delenv("MPLBACKEND", raising=False)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    nbformat.write(notebook, tmp_path / path.name)

    for cell in code:
        drawn = any("image/png" in output.get("data", ()) for output in cell.outputs)
        assert drawn == ("fd.plot." in cell.source or "fd.explore(" in cell.source), cell.source
