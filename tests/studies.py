"""Run a study's command, and read back what it drew and the tables that it printed."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from click.testing import CliRunner
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread

from experiments import pages


class Results(NamedTuple):
    panels: list[Axes]
    tables: dict[str, pd.DataFrame]


def run_study(study, flags, out):
    with (
        mock.patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as save,
        mock.patch.object(pages, "show", side_effect=pages.show) as show,
        mock.patch.object(study, "show", show, create=True),
    ):
        arguments = ["--out", str(out), *flags.split()]
        result = CliRunner().invoke(study.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert imread(out / f"{study.__name__.removeprefix('experiments.')}.png").std() > 0.05
    tables = dict(call.args for call in show.call_args_list)
    return Results(save.call_args.args[0].axes, tables)


def curve(panel, label):
    """The x and y of the one line, or line with error bars, that the legend calls `label`."""
    [drawn] = [each for each in (*panel.lines, *panel.containers) if each.get_label() == label]
    line = drawn if drawn in panel.lines else drawn.lines[0]
    return np.asarray(line.get_xdata()), np.asarray(line.get_ydata())
