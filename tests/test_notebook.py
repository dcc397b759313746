import importlib.metadata
import re
from pathlib import Path
from unittest import mock

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient
from traitlets.config import Config

TOUR = Path(__file__).parent.parent / "experiments" / "tour.ipynb"


@pytest.fixture
def installs(tmp_path, monkeypatch):
    """What the first cell gives to pip, when it runs beside a clone that is not installed."""
    (tmp_path / "pacpair").mkdir()
    monkeypatch.chdir(tmp_path)

    def run(source, installed=()):
        cell = nbformat.read(TOUR, 4).cells[1].source.replace('= ""', f"= {source!r}")
        shell = mock.Mock()
        names = {"get_ipython": lambda: shell}
        with mock.patch.object(importlib.metadata, "distributions", return_value=iter(installed)):
            exec(TransformerManager().transform_cell(cell), names)
        return [call.args[1].format(**names) for call in shell.run_line_magic.call_args_list]

    return run


def test_the_tour_installs_a_folder_or_a_repository_once(installs, tmp_path):
    assert installs("pacpair") == [f'install --quiet "{tmp_path.resolve() / "pacpair"}"']
    assert installs("git+file:///clone") == ['install --quiet "git+file:///clone"']
    assert installs("", installed=["pacpair"]) == []


@pytest.mark.parametrize("source", ["", "no-such-folder"])
def test_the_tour_never_asks_pip_for_a_bare_name(installs, source):
    with pytest.raises(ValueError, match="set SOURCE"):
        installs(source)


@pytest.mark.slow
def test_the_tour_runs_and_finds_the_planted_labels(tmp_path):
    notebook = nbformat.read(TOUR, 4)
    local = Config({"KernelManager": {"transport": "ipc", "ip": str(tmp_path / "k")}})
    NotebookClient(notebook, timeout=300, config=local).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert int(re.search(r"(\d+) of the top 20", text)[1]) >= 15
    uniform, with_q = map(float, re.findall(r"MAP@R with \w+: ([\d.]+)", text))
    assert with_q > uniform + 0.2
    assert int(re.search(r"most suspect: (\d+)%", text)[1]) >= 90
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
