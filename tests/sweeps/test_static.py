"""Axes that are not traced."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from pacpair import losses, models, sampling, sweeps
from pacpair.sweeps import Sweep

sweep = functools.partial(sweeps.sweep, progress=False)

GRID = {"a": [0.5, 2.0], "loss": [losses.hinge, losses.squared], "b": [1, 2, 3], "width": [4, 2]}


def value(key, a, loss, b, width):
    return loss(a * jax.random.normal(key, (width,))).sum() + b


@pytest.fixture
def compiled(monkeypatch):
    """Grows by one with each program that is compiled ahead of time."""
    programs, original = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda p: programs.append(p) or original(p))
    return programs


def test_each_combination_is_traced_once_and_lands_in_its_place(compiled, tmp_path, capsys):
    traces = []

    def counted(key, **point):
        traces.append((point["loss"], point["width"]))
        return value(key, **point)

    options = {"seeds": 2, "static": ["width"], "directory": tmp_path}
    results = sweep(counted, GRID, progress=True, **options)
    assert traces == [(loss, width) for loss in GRID["loss"] for width in GRID["width"]]
    assert {type(width) for _, width in traces} == {int}
    assert len(compiled) == 4
    assert (bar := capsys.readouterr().err).count(" 0/") == 1
    assert "48/48" in bar

    assert results["result"].shape == (2, 2, 3, 2, 2)
    frame = results.to_frame()
    alone = [
        value(jax.random.key(row.seed), row.a, getattr(losses, row.loss), row.b, row.width)
        for row in frame.itertuples()
    ]
    assert_allclose(frame["result"], alone, rtol=1e-5)
    assert Sweep.load(tmp_path).to_frame().equals(frame)

    sorted(tmp_path.glob("chunk-*"))[2].unlink()
    chex.assert_trees_all_equal(sweep(value, GRID, **options).arrays, results.arrays)
    assert len(compiled) == 5


def test_values_arrive_as_given_and_a_mapping_labels_them():
    def function(key, shape, cap):
        return jnp.ones(shape).sum(dtype=int) if cap is None else cap

    results = sweep(function, {"shape": {"row": (3,), "_$": (2, 2)}, "cap": [None, 0.5]})
    assert results.axes["shape"].tolist() == ["row", "_$"]
    assert results.axes["cap"].tolist() == ["None", "0.5"]
    assert results["result"][..., 0].tolist() == [[3, 0.5], [4, 0.5]]  # no int cuts the 0.5
    assert sweep(lambda key, a: len(a), {"a": {8: "x", 2: "yy"}}).axes["a"].tolist() == [8, 2]


class Plain:
    def __init__(self, size):
        self.size, self._owner = size, self


class Addressed:
    def __repr__(self):
        return f"<at {id(self):#x}>"


def test_labels_are_readable_and_distinct(key):
    expected = {
        "relu": "relu",
        "squared_hinge": losses.squared_hinge,
        "adam": optax.adam,
        "Gibbs": sampling.Gibbs,
        "Uniform()": sampling.Uniform(),
        "Gibbs(nu=1.0)": sampling.Gibbs(),
        "Gibbs(nu=0.1)": sampling.Gibbs(0.1),
        "Gibbs(nu=0.1, warmup=0.0)": sampling.Gibbs(0.1, warmup=0),
        "Gibbs(nu=inf, method='pool')": sampling.Gibbs(np.inf, method="pool"),
        "Fixed(q=[1.0, 2.0])": sampling.Fixed([1, 2]),
        "Fixed(q=float32[99]) #1": sampling.Fixed(np.ones(99)),
        "Fixed(q=float32[99]) #2": sampling.Fixed(np.arange(99)),
        "MarginLoss(function=square)": losses.MarginLoss(jnp.square),
        "sgd(momentum=0.9)": functools.partial(optax.sgd, momentum=0.9),
        "(8,)": (8,),
        "{'a': [None, {'b', 'c'}]}": {"a": [None, {"c", "b"}]},
        "Plain(size=3)": Plain(3),
        "Addressed": Addressed(),
        "MLP": models.mlp(key, 2),
    }
    results = sweep(lambda key, value: 0, {"value": list(expected.values())})
    assert results.axes["value"].tolist() == list(expected)


def test_a_changed_static_value_is_another_sweep(tmp_path):
    def run(**grid):
        def function(key, a, sampler):
            return a * sampler.q.sum()

        return sweep(function, grid, directory=tmp_path)

    ones, ramp = sampling.Fixed(np.ones(20)), sampling.Fixed(np.arange(20))
    run(a=[1, 2], sampler={"x": ones, "y": ramp})
    for grid in [
        {"a": [1, 2], "sampler": {"x": ones, "y": sampling.Fixed(np.arange(1, 21))}},
        {"a": [1, 2], "sampler": {"x": ones, "y": sampling.Fixed(ramp.q, corrected=True)}},
        {"a": [1, 2], "sampler": {"x": ramp, "y": ones}},
        {"a": [1, 2], "sampler": {"x": ones, "z": ramp}},
        {"sampler": {"x": ones, "y": ramp}, "a": [1, 2]},
    ]:
        with pytest.raises(ValueError, match="made by a different sweep"):
            run(**grid)
    again = run(a=[1, 2], sampler={"x": sampling.Fixed(np.ones(20)), "y": ramp})
    assert again["result"].ravel().tolist() == [20, 190, 40, 380]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda key, n: {"w": jnp.ones(n)}, r"'w' has shape \(1,\) with n=1 and .*\(2,\) with n=2"),
        (lambda key, n: dict.fromkeys("vw"[:n], 0), r"'w' is missing with n=1 and has shape \(\)"),
        (lambda key, n: {"n": n}, "share its name with an axis: n"),
    ],
)
def test_results_that_do_not_fit_are_refused_before_any_run(function, message, compiled, tmp_path):
    with pytest.raises(ValueError, match=message):
        sweep(function, {"n": [1, 2]}, static=["n"], directory=tmp_path / "runs")
    assert not compiled
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("use", "kind"),
    [
        (jnp.zeros, TypeError),
        (jnp.arange, jax.errors.ConcretizationTypeError),
        (range, jax.errors.TracerIntegerConversionError),
        (lambda width: 1 if width else 0, jax.errors.TracerBoolConversionError),
        (lambda width: jnp.ones(9)[:width], IndexError),
        (lambda width: models.mlp(jax.random.key(0), 2, width=width), ValueError),
        (models.Linear, ValueError),
    ],
)
def test_a_traced_shape_leads_to_static(use, kind):
    with pytest.raises(kind, match=r"static=\['width'\]"):
        sweep(lambda key, width: use(width), {"width": [2]})


def test_other_errors_name_the_static_values_and_do_not_blame_tracing():
    with pytest.raises(ZeroDivisionError) as caught:
        sweep(lambda key, a, b: a * (1 / len(b)), {"a": [1], "b": [(1,), ()]})
    assert "sweep called the function with b=()" in caught.value.__notes__
    assert "static" not in str(caught.value)


@pytest.mark.parametrize(
    ("axis", "static", "message"),
    [
        ([1], ["b"], r"static names \['b'\], but the grid's axes are \['a'\]"),
        ({}, [], "not empty"),
        ({"x", "y"}, [], "must be a list"),
        (sampling.Uniform(), [], "must be a list"),
        ({1: 1, "1": 2}, [], "labels of a must differ"),
        ([np.nan], ["a"], "must not be NaN"),
    ],
)
def test_bad_axes_name_their_cause(axis, static, message):
    with pytest.raises(ValueError, match=message):
        sweep(lambda key, a: 0, {"a": axis}, static=static)
