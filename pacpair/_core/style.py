"""The look that all of pacpair's figures share."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours stay distinct under colour blindness.
BLUE, RED, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
GREY = "#666666"

_STYLE: dict[Any, object] = {
    "axes.prop_cycle": cycler(color=[BLUE, RED, GREEN, ORANGE, PURPLE, GREY]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "savefig.dpi": 200,
}


class StyledFigure(Figure):
    """A figure that keeps the style outside `styled`.

    Matplotlib makes ticks only as it draws, and reads the resolution and fonts only as it saves.
    """

    def draw(self, renderer: RendererBase) -> None:
        with matplotlib.rc_context(_STYLE):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context(_STYLE):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot has started its backend."""
        self.savefig(stream := io.BytesIO(), format="png", dpi=self.dpi)
        return stream.getvalue()


@contextmanager
def styled(size: tuple[float, float]) -> Iterator[Figure]:
    """A figure of `size` inches. What the block adds to it takes the style."""
    with matplotlib.rc_context(_STYLE):
        yield StyledFigure(figsize=size, layout="constrained")


def save(canvas: Figure, stem: Path, formats: Sequence[str]) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    for suffix in formats:
        canvas.savefig(f"{stem}.{suffix}")
        canvas.set_layout_engine("none")  # one layout, which takes half the time, serves them all


@contextmanager
def figure(
    stem: Path, *, size: tuple[float, float], formats: Sequence[str] = ("png",)
) -> Iterator[Figure]:
    """A figure of `size` inches, saved under `stem` in each format when the block ends."""
    with styled(size) as canvas:
        yield canvas
        save(canvas, stem, formats)
