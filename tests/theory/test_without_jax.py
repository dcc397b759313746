"""Certificates and measures from NumPy scores start without JAX, which is slow to import."""

import subprocess
import sys

import numpy as np
import pandas as pd

LIBRARY = """
import numpy as np
from pacpair import metrics, theory

labels, a, b = np.random.default_rng(0).normal(size=(3, 200))
groups, grades, wrong = np.arange(200) // 10, np.digitize(labels, [-1, 1]), a > 1
for y in (labels, labels > 0, grades):
    for each in (None, groups):
        theory.certify_ranking(a, y, groups=each, two_sided=True)
        theory.compare_rankings(a, b, y, groups=each)
        theory.asymptotic_interval(a, y, groups=each)
        metrics.misranking_rate(a, y, groups=each, weights=abs(b))
    metrics.kendall_tau(a, y)
metrics.map_at_r(np.c_[a, b], grades)
metrics.reciprocal_rank(np.c_[a, b], np.c_[b, a])
metrics.ndcg(a, grades, groups=groups, k=3)
theory.certify_ndcg(a, grades, groups=groups)
theory.certify_metric(np.c_[a, b], grades)
theory.certify_linear_ranking([1.0, 2.0], np.c_[a, b], labels)
theory.certify_comparisons(wrong, groups=groups)
theory.certify_pair_list(wrong, np.arange(400).reshape(200, 2) % 150, tied=b > 1)
theory.certify_sampled_pairs(wrong, 50)
"""

COMMAND = """
from pacpair.cli import main

for flags in ("", "--two-sided --json", "--score b", "--group q", "--score b --group q --json"):
    arguments = ["certify", "scores.csv", "--label", "y", "--score", "a", *flags.split()]
    main(arguments, standalone_mode=False)
"""


def modules_after(program, folder):
    program += "import sys; print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=folder)
    loaded = set(printed.splitlines()[-1].split())
    assert "pacpair.theory._rankings" in loaded
    return loaded


def test_held_out_certificates_and_measures(tmp_path):
    assert not modules_after(LIBRARY, tmp_path) & {"jax", "pandas", "scipy.stats"}


def test_the_certify_command(tmp_path):
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["y", "a", "b"])
    scores.assign(q=np.arange(200) // 10).to_csv(tmp_path / "scores.csv", index=False)
    assert not modules_after(COMMAND, tmp_path) & {"jax", "matplotlib", "scipy.stats", "sklearn"}
