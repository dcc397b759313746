"""Drawing a report's plot as SVG, with users' names kept as text."""

import functools
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.layout_engine import TightLayoutEngine

from pacpair._apps.tables import printable, shortened
from pacpair._core.style import styled

WIDTH, ROW_HEIGHT = 8.4, 0.2  # inches

# Text stays text: $ opens no formula, and the browser supplies the glyphs of every script.
_SETTINGS: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "pacpair"}
_PANEL = (WIDTH / 2, 2.7)
_LONGEST_NAME = 40


def as_svg(draw: Callable[[Any], None], size: tuple[float, float], **grid: Any) -> str:
    """What `draw` puts on the axes, or on the array of them that `subplots(**grid)` gives."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(), styled(size) as canvas:
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|Tight")
        # A figure that keeps a layout engine measures its text twice, and is drawn twice to save.
        canvas.set_layout_engine(None)
        canvas.set_dpi(72)  # SVG's own, so that the sizes of the text are found only once
        output = FigureCanvasSVG(canvas)
        draw(canvas.subplots(**grid))
        TightLayoutEngine(pad=0.5).execute(canvas)
        output.print_svg(stream := io.StringIO(), metadata={"Date": None})
    return stream.getvalue()


def panel(draw: Callable[..., None]) -> Callable[..., str]:
    """A function that draws on axes, as one that returns a half-width plot."""
    return functools.wraps(draw)(lambda *data: as_svg(lambda axes: draw(axes, *data), _PANEL))


def labels(names: Iterable[str], length: int) -> list[str]:
    return [shortened(printable(name), length) for name in names]


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    """Label a plot that has one row for each name, the first at the top."""
    axes.set_yticks(range(len(names)), labels(names, _LONGEST_NAME))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)
