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
def first_cell(tmp_path, monkeypatch, capsys):
    """What it gives to pip and what it says, beside a clone and a wheel that are not installed."""
    (tmp_path / "pacpair").mkdir()
    (tmp_path / "pacpair" / "pyproject.toml").touch()
    (tmp_path / "pacpair.whl").touch()
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)

    def run(source, is_installed=False, pip_works=True):
        cell = nbformat.read(TOUR, 4).cells[1].source.replace('= ""', f"= {source!r}")
        pip = mock.Mock()
        names = {"get_ipython": lambda: mock.Mock(run_line_magic=pip)}

        def distributions(name):
            return iter([name] * (is_installed or (pip.called and pip_works)))

        with mock.patch.object(importlib.metadata, "distributions", distributions):
            exec(TransformerManager().transform_cell(cell), names)
        return [c.args[1].format(**names) for c in pip.call_args_list], capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("source", "kind"),
    [("pacpair", "clone"), ("pacpair.whl", "wheel"), ("git+file:///clone", "URL")],
)
def test_the_tour_installs_from_one_edit_and_says_from_what(first_cell, tmp_path, source, kind):
    target = source if kind == "URL" else tmp_path.resolve() / source
    commands, said = first_cell(source)
    assert commands == [f'install --quiet "{target}"']
    assert f"from the {kind} {source}" in said


def test_the_tour_installs_once_and_stops_if_pip_fails(first_cell):
    commands, said = first_cell("pacpair", is_installed=True)
    assert not commands
    assert "installed already" in said
    with pytest.raises(RuntimeError, match="pip could not"):
        first_cell("pacpair", pip_works=False)


@pytest.mark.parametrize("source", ["", "no-such-folder", "empty", "missing.whl"])
def test_the_tour_never_asks_pip_for_a_bare_name(first_cell, source):
    with pytest.raises(ValueError, match="set SOURCE"):
        first_cell(source)


def require_what_the_text_claims(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    text = "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)

    def numbers(pattern):
        return [float(each) for each in re.findall(pattern.replace("#", r"(-?[\d.]+)"), text)]

    assert [error < 5 for error in numbers("Q misranks #%")] == [True, True]
    plain, robust = numbers("under attack #%")
    assert robust < 15 < 50 < plain
    highs = numbers(r"(?:Gibbs|Cauchy) .* #\n")  # of the intervals: clean, and then noisy
    assert [high < 0 for high in highs] == [False, False, True, True]
    (uniform, posterior), (peak, _) = numbers("MAP@R # at the end"), numbers("# at best")
    assert uniform + 0.1 < peak < posterior - 0.1
    assert numbers("most suspect: #%")[0] >= 95
    assert numbers(r"\(estimate #") < numbers("error ≤ #") < [0.1]


def test_the_tour_is_saved_with_the_outputs_of_one_clean_run():
    notebook = nbformat.read(TOUR, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    # Errors and warnings would also show the paths of the machine that ran it.
    assert not [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"]
    require_what_the_text_claims(notebook)


@pytest.mark.slow
def test_the_tour_runs(tmp_path):
    notebook = nbformat.read(TOUR, 4)
    local = Config({"KernelManager": {"transport": "ipc", "ip": str(tmp_path / "k")}})
    NotebookClient(notebook, timeout=300, config=local).execute()
    require_what_the_text_claims(notebook)
