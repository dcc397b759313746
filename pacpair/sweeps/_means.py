"""One result's means over the seeds and its paired differences, where runs may have failed."""

from numbers import Real
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from pacpair._core.status import Status
from pacpair.sweeps._grid import Axes, describe

if TYPE_CHECKING:
    import pandas as pd


class Mean(NamedTuple):
    """At each point: the mean, its standard error, and the seeds that finished and failed."""

    value: Float[np.ndarray, "*points"]
    error: Float[np.ndarray, "*points"]
    seeds: Int[np.ndarray, "*points"]
    failed: Int[np.ndarray, "*points"]


class Result(NamedTuple):
    """A result with its own dimensions among the axes, and the seeds last but not among them.

    A run that is missing from an unfinished sweep neither `is_ok` nor `has_failed`.
    """

    name: str
    axes: Axes
    values: Float[np.ndarray, "*points seeds"]
    is_ok: Bool[np.ndarray, "*points seeds"]
    has_failed: Bool[np.ndarray, "*points seeds"]

    @classmethod
    def of(cls, name: str, axes: Axes, values: np.ndarray, status: np.ndarray) -> Self:
        own = values.shape[len(axes) :]
        if len(own) == 1 and "epoch" not in axes:
            added = {"epoch": 1 + np.arange(own[0])}
        else:
            added = {f"index_{k}": np.arange(size) for k, size in enumerate(own)}
        status = np.broadcast_to(status.reshape(status.shape + (1,) * len(own)), values.shape)
        values, status = (np.moveaxis(each, len(axes) - 1, -1) for each in (values, status))
        grid = {axis: labels for axis, labels in axes.items() if axis != "seed"}
        return cls(
            name, grid | added, values.astype(float), status == Status.OK, status > Status.OK
        )

    def dimension(self, axis: str) -> int:
        if axis not in self.axes:
            raise ValueError(f"{self.name!r} has the axes {list(self.axes)}, and not {axis!r}")
        return list(self.axes).index(axis)

    def place(self, axis: str, value: object) -> int:
        """Where a number, a label or a static value lies along an axis."""
        self.dimension(axis)
        labels = self.axes[axis]
        if labels.dtype.kind == "U":
            is_match = (labels == str(value)) | (labels == describe(value))
        elif isinstance(number := np.asarray(value).tolist(), Real):
            is_match = labels == number
            if not is_match.any() and labels.dtype.kind == "f":  # 0.1 in float32 is not 0.1
                is_match = np.isclose(labels, float(number), rtol=1e-6, atol=0)
        else:
            is_match = np.array(False)
        if not is_match.any():
            raise ValueError(f"{axis} has the values {labels.tolist()}, and not {value!r}")
        return int(is_match.argmax())

    def take(self, axis: str, places: list[int]) -> Self:
        arrays = (each.take(places, self.dimension(axis)) for each in self[2:])
        return type(self)(self.name, self.axes | {axis: self.axes[axis][places]}, *arrays)

    def ordered(self, axes: list[str]) -> Self:
        order = [*map(self.dimension, axes), len(self.axes)]
        arrays = (each.transpose(order) for each in self[2:])
        return type(self)(self.name, {axis: self.axes[axis] for axis in axes}, *arrays)

    def mean(self, skip_failed: bool) -> Mean:
        """NaN where a run failed, unless it is to be skipped. One seed has no standard error."""
        seeds, failed = self.is_ok.sum(axis=-1), self.has_failed.sum(axis=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = np.sum(self.values, axis=-1, where=self.is_ok) / seeds
            squares = np.sum((self.values - mean[..., None]) ** 2, axis=-1, where=self.is_ok)
            error = np.sqrt(squares / (seeds * (seeds - 1)))
        is_shown = skip_failed | (failed == 0)
        mean, error = np.where(is_shown, [mean, error], np.nan)
        return Mean(mean, error, seeds, failed)

    def compare(self, axis: str, baseline: object, skip_failed: bool) -> "pd.DataFrame":
        import pandas as pd
        from scipy.special import stdtrit

        place = self.place(axis, baseline)
        others = [k for k in range(len(self.axes[axis])) if k != place]
        if not others:
            raise ValueError(f"{axis} has no value to compare with {baseline!r}")
        whole = self.ordered([*(name for name in self.axes if name != axis), axis])
        other, base = whole.take(axis, others), whole.take(axis, [place] * len(others))
        both = other._replace(
            is_ok=other.is_ok & base.is_ok, has_failed=other.has_failed | base.has_failed
        )
        with np.errstate(invalid="ignore"):  # infinity less itself
            differences = other.values - base.values
        mean, at_baseline, difference = (
            both._replace(values=values).mean(skip_failed)
            for values in (other.values, base.values, differences)
        )
        margin = stdtrit(difference.seeds - 1, 0.975) * difference.error
        columns = {
            "mean": mean.value,
            "baseline": at_baseline.value,
            "difference": difference.value,
            "standard_error": difference.error,
            "low": difference.value - margin,
            "high": difference.value + margin,
            "seeds": difference.seeds,
            "failed": difference.failed,
        }
        index = pd.MultiIndex.from_product(list(both.axes.values()), names=list(both.axes))
        rows = index if index.nlevels > 1 else index.get_level_values(0)
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, rows)
