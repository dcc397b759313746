"""`rate`, `predict` and a linear `fit` start without JAX, which is slow to import."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from pacpair.estimators import MetricLearner
from pacpair.io import save_model

FROZEN = Path(__file__).parents[1] / "io" / "version_1"

PROGRAM = """
import json, sys
from pacpair.cli import main

for arguments in json.loads(sys.argv[1]):
    main(arguments, standalone_mode=False)
print(*sys.modules)
"""


def run(commands, folder):
    """What a new process prints for these commands, and the modules that it has loaded by then."""
    call = [sys.executable, "-c", PROGRAM, json.dumps(commands, default=str)]
    *printed, modules = subprocess.check_output(call, text=True, cwd=folder).splitlines()
    return printed, set(modules.split())


def test_rate_and_a_linear_fit_to_rows_or_choices(tmp_path):
    rng = np.random.default_rng(0)
    first = rng.integers(5, size=300)
    second = (first + rng.integers(1, 5, size=300)) % 5
    votes = {
        "model_a": first,
        "model_b": second,
        "winner": np.where(first - second > rng.logistic(size=300), "model_a", "model_b"),
        "voter": rng.integers(12, size=300),
        "prompt": rng.integers(20, size=300),
        "day": np.arange(300),
        "length": rng.normal(size=300),
        "topic": np.arange(300) % 2,
    }
    pd.DataFrame(votes).to_csv(tmp_path / "votes.csv", index=False)
    flags = ["--nu", "1", "--repair", "--time", "day", "--covariate", "length", "--by", "topic"]

    x = np.random.default_rng(0).normal(size=(200, 2))
    rows = pd.DataFrame({"price_a": x[:, 0], "price_b": x[:, 1]})
    rows.assign(choice=np.where(x[:, 0] < x[:, 1], "a", "b")).to_csv(
        tmp_path / "c.csv", index=False
    )
    pd.DataFrame({"x": x[:, 0], "label": x[:, 0] > x[:, 1]}).to_csv(tmp_path / "r.csv", index=False)
    commands = [["fit", f"{name}.csv", "--model", "linear", "--out", name] for name in "cr"]

    _, loaded = run([["rate", "votes.csv", "--out", "board", *flags], *commands], tmp_path)
    assert pd.read_csv(tmp_path / "board" / "ratings.csv")["name"][0] == 4
    summaries = [json.loads((tmp_path / name / "summary.json").read_text()) for name in "cr"]
    assert [summary["task"] for summary in summaries] == ["preference", "ranking"]
    assert "jax" not in loaded


def test_predict_with_every_kind_of_model(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    metric = MetricLearner(nu=np.inf, penalty=0.01, random_state=0).fit(rows, rows["a"] > 0)
    save_model(metric, tmp_path / "metric.json")
    files = {data.with_suffix(".json"): data for data in FROZEN.glob("*.txt")}
    files[tmp_path / "metric.json"] = tmp_path / "rows.csv"
    models = [json.loads(model.read_text()) for model in files]
    assert {model["kind"] for model in models} == {"ranker", "preference", "ratings", "metric"}
    assert any(model.get("biases") for model in models), "one of them must be a network"

    printed, loaded = run([["predict", *pair] for pair in files.items()], tmp_path)
    assert sum(line.startswith("line,") for line in printed) == len(files)
    assert not loaded & {"jax", "matplotlib", "scipy.stats", "sklearn"}
