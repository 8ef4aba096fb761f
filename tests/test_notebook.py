"""The example notebook runs in a real kernel, and its models and pictures show themselves."""

import nbformat
from nbclient import NotebookClient

from nnabla_core import open_checkpoint
from tests.support import ROOT


def test_the_notebook_runs_and_shows_a_report_and_a_grid(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    assert any("<iframe" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)
    assert open_checkpoint(tmp_path / "runs" / "notebook").step == 8
    assert (tmp_path / "runs" / "generator.onnx").exists()
