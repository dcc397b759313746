"""Results are shared, so they name files without their folders, and show only what was used."""

import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from pacpair import workflows

QUICK = {"model": "linear", "nu": np.inf}


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def visits():
    """The label rises with `x` and with the date, and a few are plainly wrong."""
    rng = np.random.default_rng(0)
    x, days = rng.normal(size=400), rng.integers(900, size=400)
    margins = 2 * x + (days - 450) / 250
    is_wrong = (abs(margins) > 3) & (rng.random(400) < 0.1)
    return pd.DataFrame(
        {
            "x": x.round(3),
            "visit": (pd.Timestamp("2022-06-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d"),
            "remark": [f"private remark {word}" for word in rng.permutation(400)],
            "label": 1 * ((margins > 0) ^ is_wrong),
        }
    )


@pytest.fixture
def files(visits, tmp_path):
    """Two have the same name, and all have a title line, of which a note speaks."""
    folder = tmp_path / "confidential" / ("long" * 20)
    paths = [folder / "north" / "rows.csv", folder / "south" / "rows.csv", folder / "more.csv"]
    for k, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("Visits\n" + visits[k::3].to_csv(index=False))
    return paths


def written(folder):
    return "".join(path.read_text("utf-8") for path in folder.iterdir())


def plotted(page):
    plots = (base64.b64decode(plot) for plot in re.findall('base64,([^"]*)', page))
    return {text for svg in plots for text in ElementTree.XML(svg).itertext()}


@pytest.mark.usefixtures("no_plots")
def test_fit_names_its_files_without_their_folders(files, tmp_path):
    result = workflows.fit(files[:2], test=files[2], out=tmp_path / "out", **QUICK)
    names, notes = ["north/rows.csv", "south/rows.csv"], result.summary["read"]["notes"]
    assert result.summary["read"]["files"] == names == sorted({*result.suspects["file"]})
    assert any(note.startswith("south/rows.csv: ") for note in notes)
    assert any("from 'more.csv'" in note for note in notes)
    assert "longlong" not in written(tmp_path / "out")
    assert str(tmp_path)[:20] not in written(tmp_path / "out")


@pytest.mark.usefixtures("no_plots")
def test_audit_and_certify_do_so_too(files, tmp_path):
    names = ["north/rows.csv", "south/rows.csv", "more.csv"]
    result = workflows.audit(files, out=tmp_path / "out", on_progress=quiet)
    assert {*result.suspects["file"]} == {*names}
    claim = workflows.certify(files, label="label", score="x", cluster="", on_progress=quiet)
    assert result.summary["read"]["files"] == claim.summary["read"]["files"] == names
    assert "confidential" not in written(tmp_path / "out") + json.dumps(claim.summary)


def test_rate_calls_ballots_after_the_name_of_their_file(tmp_path):
    names = "".join(f"# ALTERNATIVE NAME {k}: {name}\n" for k, name in enumerate("abc", 1))
    (tmp_path / "poll.soc").write_text(names + "3: 1,2,3\n2: 2,3,1\n")
    result = workflows.rate(tmp_path / "poll.soc", out=tmp_path / "out", on_progress=quiet)
    assert {*result.suspects["ranking"]} == {"poll.soc:4", "poll.soc:5"}
    assert str(tmp_path) not in written(tmp_path / "out")


def test_fit_shows_dates_as_dates_and_no_text_that_it_set_aside(visits):
    result = workflows.fit(visits, **QUICK)
    assert visits["visit"][result.suspects.index[0]] in result.report
    assert "private remark" not in result.report + json.dumps(result.summary)
    assert {"visit", "2023", "2024"} <= plotted(result.report)
    assert not [text for text in plotted(result.report) if re.fullmatch(r"\d{5}", text)]


@pytest.mark.usefixtures("no_plots")
def test_an_audit_shows_no_text_that_it_set_aside(visits):
    result = workflows.audit(visits, holdout=0, on_progress=quiet)
    assert result.summary["flagged_rows"]
    assert visits["visit"][result.suspects.index[0]] in result.report
    assert "private remark" not in result.report + json.dumps(result.summary)
