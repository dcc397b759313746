"""A row is flagged only where a wrong label explains it better than luck does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from experiments.known_truth import clean_labels
from pacpair import estimators, workflows
from pacpair._apps import audit as parts


def audit(data, **settings):
    return workflows.audit(data, on_progress=lambda *_: None, **settings)


def rng(seed=0):
    return np.random.default_rng([seed, 50])  # not the study's draws


def blatant(count, gap=1.0):
    """Two classes with a gap between them, and a tenth of the labels flipped at random."""
    x, is_wrong = rng().normal(size=(count, 3)), rng(1).permutation(count) < count / 10
    x[:, 0] += np.sign(x[:, 0]) * gap / 2
    return pd.DataFrame(x).add_prefix("x").assign(label=1 * ((x[:, 0] > 0) ^ is_wrong)), is_wrong


# Each has a quick relative: on fewer rows, with fewer classes, or in one of the next two tests.
LONG = ("two classes", "the same with a weaker", "five Gaussian", "a subgroup", "300 classes")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * n.startswith(LONG)) for n in clean_labels.DESIGNS],
)
def test_clean_files_are_left_nearly_whole(name):
    frame, subgroups = clean_labels.DESIGNS[name](rng())
    result = audit(frame)
    assert result.suspects["flagged"].mean() <= 0.01
    assert clean_labels.most_lost(result.suspects, subgroups) <= 0.2


def test_a_subgroup_keeps_its_rare_outcomes():
    frame, is_marked = clean_labels.subgroup(rng(1))
    positives = frame.index[(is_marked == 1) & (frame["label"] == 1)]
    assert positives.isin(audit(frame).kept.index).mean() > 0.95


@pytest.mark.parametrize("pairs", [pytest.param(100, marks=pytest.mark.slow), 300])
def test_no_class_of_two_vanishes(pairs):
    frame = clean_labels.rare_classes(rng(1), pairs)[0]
    kept = audit(frame[["label"]], embeddings=frame.drop(columns="label")).kept
    assert len(kept) == len(frame)


def test_wrong_labels_are_found_among_hundreds_of_classes():
    x, truth = make_blobs(2400, 16, centers=310, random_state=0)
    is_wrong = rng().random(2400) < 0.05
    labels = (truth + is_wrong * rng(1).integers(1, 310, 2400)) % 310
    rows = audit(pd.DataFrame({"label": labels}), embeddings=x, categorical="label").suspects
    rows = rows.sort_index()
    assert (rows["flagged"] == is_wrong).mean() > 0.995
    assert (rows["suggested"] == truth.astype(str)).mean() > 0.99


def test_kept_votes_rate_as_the_whole_file_does():
    def margins(votes):
        board = estimators.Leaderboard().fit(votes[sides], votes["winner"] == "left")
        return board.decision_function(frame[sides])

    frame, sides = clean_labels.votes(rng(1))[0], ["left", "right"]
    np.testing.assert_allclose(margins(audit(frame).kept), margins(frame), atol=0.02)


def test_held_out_mistakes_are_flagged_and_kept(tmp_path):
    frame, is_wrong = blatant(1000)
    frame.to_csv(file := tmp_path / "rows.csv", index=False)
    summary = audit(file, out=tmp_path / "out").summary
    rows = pd.read_csv(tmp_path / "out/suspects.csv").sort_values("line", ignore_index=True)
    is_held = rows["held_out"]
    assert rows["flagged"][is_wrong & is_held].mean() > 0.95
    assert rows["flagged"][is_wrong & ~is_held].mean() > 0.95
    assert summary["flagged_held_out_rows"] == np.sum(rows["flagged"] & is_held)
    is_dropped = rows["flagged"] & ~is_held
    for name, wanted in (("kept", ~is_dropped), ("flagged", is_dropped)):
        found = pd.read_csv(tmp_path / f"out/{name}.csv")
        pd.testing.assert_frame_equal(found, frame[wanted].reset_index(drop=True))


@pytest.mark.parametrize("evidence", ["features", "embeddings", "score"])
def test_a_held_out_row_bears_on_no_other_row_on_either_side(evidence):
    def suspects(frame):
        given = {"embeddings": frame[["x0", "x1"]], "score": frame["x0"]}
        settings = {key: value for key, value in given.items() if key == evidence}
        return audit(frame, **settings).suspects.sort_index()

    frame = blatant(400)[0].assign(id=[f"r{k}" for k in range(400)])
    before = suspects(frame)
    changed = frame.index[before["held_out"]][::2]
    frame.loc[changed, "label"] ^= 1
    frame.loc[changed, ["x0", "x1"]] *= 5
    pd.testing.assert_frame_equal(suspects(frame).drop(changed), before.drop(changed))


def flags(frame, seeds=4, **settings):
    found = (audit(frame, seed=seed, **settings).suspects for seed in range(seeds))
    return np.array([each.sort_index()["flagged"] for each in found])


def test_the_seed_sets_only_the_split():
    first, second = flags(blatant(150, gap=4)[0], seeds=2, holdout=0)
    assert first.sum() > 10
    assert (first == second).all()


@pytest.mark.slow
def test_the_splits_of_a_small_file_agree_on_their_flags():
    frame, is_wrong = blatant(150, gap=4)
    # Other splits learn from other rows, so a borderline mistake may be missed by some.
    by_split = flags(frame)
    assert by_split.all(axis=0).sum() >= 0.7 * by_split.any(axis=0).sum() > 0
    assert not by_split[:, ~is_wrong].any()
    # Where luck explains the surprises, no split flags any.
    assert not flags(clean_labels.logistic(rng(1), rows=150, slope=1)[0]).any()


def test_clusters_of_measurements_are_classes_but_a_category_is_a_group_at_risk():
    frame, is_wrong = blatant(600, gap=30)
    assert audit(frame, holdout=0).flagged.index.tolist() == np.flatnonzero(is_wrong).tolist()
    is_exposed = rng(2).random(600) < 0.5
    is_ill = rng(3).random(600) < expit(4.4 * is_exposed - 2.2 + 0.3 * frame["x1"])
    assert audit(frame.assign(x0=1 * is_exposed, label=is_ill), holdout=0).flagged.empty


def test_a_rare_outcome_that_also_strikes_at_random_is_kept():
    x = rng().normal(size=(2000, 4))
    y = (x[:, 0] > 2) | (rng(1).random(2000) < 0.01)
    assert audit(pd.DataFrame(x).assign(label=y), holdout=0).flagged.empty


def test_the_luck_of_a_subject_is_not_counted_once_for_each_of_its_rows():
    subjects, known = np.arange(120).repeat(12), np.ones(1440, bool)
    shares = []
    for seed in range(40):
        margins = 2 * rng(seed).normal(size=120)
        y = 1.0 * (rng(100 + seed).random(120) < expit(margins))
        verdict = parts.grade_verdict(margins[subjects], y[subjects], None, known, subjects)
        shares.append(np.mean(verdict.suspicion > 0.5))
    assert np.mean(shares) < 0.003


def test_a_lone_blatant_mistake_is_flagged():
    x, y = make_blobs(300, 5, centers=3, random_state=0)
    y[7] = (y[7] + 1) % 3
    assert audit(pd.DataFrame(x).assign(label=y), holdout=0).flagged.index.tolist() == [7]


def test_suspicion_is_the_posterior_of_a_wrong_label():
    margins = 3 * rng().normal(size=20_000)
    truth = rng(1).random(20_000) < expit(margins)
    is_wrong = rng(2).random(20_000) < 0.1
    agreement = expit(np.where(truth ^ is_wrong, margins, -margins))
    exact = 0.1 * (1 - agreement) / (0.1 * (1 - agreement) + 0.9 * agreement)
    y, known = 1.0 * (truth ^ is_wrong), np.ones(20_000, bool)
    for verdict in (
        parts.choice_verdict(margins[None], y, known),
        parts.grade_verdict(margins, y, None, known),
    ):
        assert abs(verdict.suspicion - exact).mean() < 0.01


@pytest.mark.parametrize("kind", ["ordinal", "heavy tails", "many zeros", "a capped risk"])
def test_the_shape_of_a_scores_errors_is_not_taken_for_wrong_labels(kind):
    merit, draw = rng().normal(size=3000), rng(1)
    y = {
        "ordinal": np.digitize(2 * merit + draw.logistic(size=3000), [-3, -1, 1, 3]),
        "heavy tails": merit + 0.3 * draw.standard_t(4, 3000),
        "many zeros": (draw.random(3000) < 0.7) * np.exp(merit),
        "a capped risk": draw.random(3000) < 0.8 * expit(5 * merit),
    }[kind]
    verdict = parts.grade_verdict(merit, 1.0 * y, None, np.ones(3000, bool))
    assert np.mean(verdict.suspicion > 0.5) <= 0.01


def test_swapped_columns_of_chances_are_refused_but_a_class_that_is_missed_is_not():
    y = np.arange(1000) % 10
    x = 4 * np.eye(10)[y] + rng().normal(size=(1000, 10))
    chances = cross_val_predict(LogisticRegression(), x, y, method="predict_proba")
    with pytest.raises(ValueError, match=r"columns of .* do not match .* 'i' .* 'j'"):
        audit(pd.DataFrame({"label": np.array([*"abcdefghji"])[y]}), score=chances)
    chances[:, 8], chances[:, 9] = chances[:, 8] + chances[:, 9], 0.001
    rows = audit(pd.DataFrame({"label": np.array([*"abcdefghij"])[y]}), score=chances).suspects
    assert rows["flagged"].mean() < 0.01


@pytest.mark.parametrize("kind", ["rows", "choices"])
def test_fit_writes_the_audits_suspicion(kind):
    frame, is_wrong = blatant(800)
    if kind == "choices":
        choices = np.where(frame.pop("label"), "a", "b")
        frame = pd.concat([frame.add_suffix("_a"), -frame.add_suffix("_b")], axis=1)
        frame = frame.assign(choice=choices)
    result = workflows.fit(frame, model="linear", nu=np.inf, on_progress=lambda *_: None)
    ours = result.suspects.sort_index()
    theirs = audit(frame.loc[ours.index], score=ours["score"], holdout=0).suspects.sort_index()
    assert abs(ours["suspicion"] - theirs["suspicion"]).mean() < 0.02
    assert ((ours["suspicion"] > 0.5) == is_wrong[ours.index]).mean() > 0.97
    assert result.report.index("<h2>Certificate") < result.report.index("<h2>Labels to check")


@pytest.mark.parametrize("kind", ["votes", "replies"])
def test_held_out_comparisons_bear_on_no_others(kind):
    if kind == "votes":
        frame, sides = clean_labels.votes(rng(), count=600)[0], {"left": "right", "right": "left"}
    else:
        frame = pd.read_json(Path(__file__).parents[2] / "examples/replies.jsonl", lines=True)
    before = audit(frame, holdout=0.25).suspects.sort_index()
    changed = frame.index[before["held_out"]][::2]
    if kind == "votes":
        frame.loc[changed, "winner"] = frame.loc[changed, "winner"].map(sides)
    else:
        frame.loc[changed, "chosen"] += " Sorry, and thank you."
    after = audit(frame, holdout=0.25).suspects.sort_index()
    pd.testing.assert_frame_equal(after.drop(changed), before.drop(changed), atol=1e-4)
