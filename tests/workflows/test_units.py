"""`fit`, `certify` and `audit` on rows that are not independent, and on rows that are."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from pacpair import theory, workflows
from pacpair._apps.tables import Roles, read_dataset, read_frame
from pacpair.estimators import PairwiseRanker

pytestmark = pytest.mark.usefixtures("no_plots")

CASES = Path(__file__).parent.parent / "cases"
FEATURES = [f"x{k}" for k in range(30)]
QUICK = {"model": "linear", "nu": np.inf, "on_progress": lambda *_: None}


def patients(count=120, visits=12, seed=0, first=1):
    """Near-copies of each patient, whose label follows one feature of 30 only weakly."""
    rng, who = np.random.default_rng(seed), np.arange(count).repeat(visits)
    x = rng.normal(size=(count, 30))
    label = 0.7 * x[:, 0] + rng.logistic(size=count) > 0
    rows = pd.DataFrame(x[who] + 0.1 * rng.normal(size=(len(who), 30)), columns=FEATURES)
    return rows.assign(patient_id=who + first, label=1 * label[who])


def ordinary(count=1500, seed=0):
    """Independent rows, with categories and quantities that bear on the label and on the errors."""
    rng = np.random.default_rng(seed)
    age, city = rng.integers(18, 80, count), rng.integers(30, size=count)
    x, region = rng.normal(size=count), rng.integers(4, size=count)
    score = x + (age - 50) / 20 + rng.normal(size=30)[city] / 2
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=count), "D")
    columns = {"id": range(count), "x": x, "age": age, "city": [f"c{k}" for k in city]}
    label = 1 * (score + age / 50 * rng.logistic(size=count) > 0)
    return pd.DataFrame(columns).assign(region_id=region, date=days, score=score, label=label)


def unit_of(rows, **roles):
    dataset = read_dataset(read_frame(rows), Roles(**roles), 0.25, 0)
    return dataset.roles.cluster or dataset.unit


def test_a_respondent_whose_first_question_is_easy_is_tested_on_every_one():
    rng, question = np.random.default_rng(0), np.arange(2400) % 12
    gap = np.where(question == 0, 8, 1) * rng.normal(size=2400)
    choices = pd.DataFrame({"id": np.arange(2400) // 12, "price1": gap, "price2": 0 * gap})
    choices["choice"] = np.where(gap < rng.logistic(size=2400), "choice1", "choice2")
    found = workflows.fit(choices, **QUICK)
    error = np.mean((gap < 0) != (choices["choice"] == "choice1"))
    assert found.certificate.estimate == pytest.approx(error, abs=0.04)
    assert error < found.certificate.bound < error + 0.1
    assert found.summary["training_rows"] + found.summary["held_out_rows"] == 2400


@pytest.mark.parametrize("model", ["linear", pytest.param("auto", marks=pytest.mark.slow)])
def test_near_copies_of_a_patient_are_split_and_validated_by_patient(model):
    rows, new = patients(), patients(4000, 1, seed=1)
    found = workflows.fit(rows, **QUICK | {"model": model})
    chances = workflows.predict(found.model, new).scores["chance_of_higher"]
    assert found.certificate.bound > 1 - roc_auc_score(new["label"], chances) > 0.3
    assert log_loss(new["label"], chances) < 0.72
    assert 1 - found.certificate.estimate == pytest.approx(
        found.summary["held_out"]["pairs_in_order"]
    )
    assert "on average over new values of 'patient_id'" in found.report.replace("&#39;", "'")


def test_a_ranker_that_is_told_the_clusters_is_not_fooled_by_its_folds():
    rows, new = patients(), patients(4000, 1, seed=1)
    x, y = rows[FEATURES], rows["label"]
    told, untold = (
        PairwiseRanker(nu=np.inf, random_state=0).fit(x, y, clusters=clusters)
        for clusters in (rows["patient_id"], None)
    )
    peer = LogisticRegression(C=0.01).fit(x, y)
    losses = [log_loss(new["label"], m.predict_proba(new[FEATURES])) for m in (told, peer, untold)]
    assert losses == sorted(losses)
    with pytest.raises(ValueError, match="fitted with clusters"):
        told.certify(new[FEATURES], new["label"])


@pytest.mark.parametrize("name", ["patient_id", "id", "patient"])
def test_a_test_set_of_the_same_patients_gets_no_certificate(name):
    rows = patients().rename(columns={"patient_id": name})
    found = workflows.fit(rows[::2], test=rows[1::2], **QUICK)
    assert found.certificate is None
    assert f"their '{name}' among the training rows" in found.summary["no_certificate"]
    assert "among the training rows" in found.summary["result"]
    others = patients(60, seed=1, first=500).rename(columns={"patient_id": name})
    assert workflows.fit(rows, test=others, **QUICK).certificate.effective_size == 30


def test_one_row_of_each_patient_on_each_side_is_seen_through_their_likeness():
    rows = patients(200, 2)
    assert workflows.fit(rows[::2], test=rows[1::2], **QUICK).certificate is None
    assert workflows.fit(rows[::2], test=patients(200, 1, seed=1), **QUICK).certificate


def test_equal_query_numbers_in_a_test_set_are_other_queries_unless_they_are_alike():
    def queries(seed):
        rows = patients(60, 8, seed).rename(columns={"patient_id": "qid"})
        return rows.assign(label=np.arange(480) // 2 % 2)

    assert workflows.fit(queries(0), test=queries(1), **QUICK).certificate.effective_size == 60
    assert workflows.fit(queries(0)[::2], test=queries(0)[1::2], **QUICK).certificate is None


def test_equal_models_on_few_patients_have_no_winner():
    found = workflows.certify(
        CASES / "many-rows-per-patient.csv", label="label", score=["old", "new"]
    )
    assert found.difference.better is None
    ends = [found.summary["asymptotic"][end] for end in ("lower", "upper")]
    assert ends == pytest.approx([-0.26, 0.14], abs=0.01)


@pytest.mark.parametrize("name", ["patient", "animal"])
@pytest.mark.parametrize("trials", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_equal_models_seldom_win_whatever_the_cluster_is_called(name, trials):
    rng, winners = np.random.default_rng(0), 0
    for _ in range(trials):
        who = rng.permutation(np.arange(24).repeat(rng.integers(20, 60, 24)))
        old, new = who % 2 + 0.7 * rng.normal(size=(2, 24))[:, who] + rng.normal(0, 0.1, len(who))
        rows = pd.DataFrame({name: who, "label": who % 2, "old": old, "new": new})
        found = workflows.certify(rows, label="label", score=["old", "new"])
        winners += found.difference.better is not None
        assert found.summary["read"]["cluster"] == name
    assert not winners


def test_files_that_each_number_their_queries_are_not_joined():
    files = [CASES / f"qid-restarts-{part}.csv" for part in "ab"]
    for data in (files, pd.concat(map(pd.read_csv, files))):
        found = workflows.certify(data, label="label", score="score")
        assert found.certificate.estimate == pytest.approx(0.129, abs=5e-4)
    assert workflows.fit(files, **QUICK).certificate.estimate == pytest.approx(0.129, abs=0.04)


def test_a_file_for_each_label_still_joins_its_queries(tmp_path):
    rows = pd.read_csv(CASES / "qid-restarts-a.csv")
    for label, part in rows.groupby("label"):
        part.to_csv(tmp_path / f"{label}.csv", index=False)
    found, whole = (
        workflows.certify(data, label="label", score="score")
        for data in (sorted(tmp_path.iterdir()), rows)
    )
    assert found.certificate == pytest.approx(whole.certificate)


@pytest.mark.parametrize("seed", range(4))
def test_independent_rows_need_no_flag(seed):
    rows = ordinary(seed=seed)
    rows = rows.sort_values(["id", "age", "city", "date"][seed])
    found = workflows.fit(rows.drop(columns="score"), **QUICK)
    assert found.summary["read"]["unit"] == "row"
    assert found.certificate.bound < found.certificate.estimate + 0.1
    found = workflows.certify(rows, label="label", score="score")
    assert found.certificate == theory.certify_ranking(rows["score"], rows["label"])


def test_an_unexplained_feature_whose_rows_are_alike_is_a_question():
    rows = patients().rename(columns={"patient_id": "animal"})
    for unexplained in (rows, rows.sample(frac=0.6, random_state=0).astype({"animal": str})):
        with pytest.raises(ValueError, match=r"`cluster='animal'`.*`feature='animal'`"):
            unit_of(unexplained)
    assert unit_of(rows, cluster="animal") == unit_of(rows, ignore=["animal"]) == "animal"
    assert unit_of(rows, features=["animal"]) == unit_of(rows, cluster="") == "row"


def test_near_copies_in_a_row_are_a_question_even_with_no_id():
    rows = patients().drop(columns="patient_id")
    for in_order in (rows, rows.sort_values("label", kind="stable")):
        with pytest.raises(ValueError, match="neighbouring rows are alike"):
            workflows.fit(in_order)
        with pytest.raises(ValueError, match="neighbouring rows are alike"):
            workflows.certify(in_order, label="label", score="x0")
    timed = workflows.fit(rows.assign(step=np.arange(1440)), time="step", **QUICK)
    assert timed.certificate is None
    assert timed.summary["held_out"]["auc"] < 0.75


@pytest.mark.parametrize("by", [["label"], ["x0"], ["label", "x0"], ["kind"], ["right"]])
def test_independent_rows_that_are_sorted_are_no_series(by):
    rng = np.random.default_rng(0)
    kind, label = rng.integers(3, size=900), rng.integers(2, size=900)
    x = (3 * kind + 2 * label + rng.normal(size=900))[:, None] + rng.normal(0, 0.2, (900, 30))
    rows = pd.DataFrame(x, columns=FEATURES).assign(kind=kind, label=label, right=x[:, 0] > 3)
    rows = rows.sort_values(by, kind="stable")
    assert unit_of(rows) == "row"
    assert workflows.certify(rows, label="label", score="x1").certificate.effective_size > 400
    assert workflows.certify(rows, label="", score="right").certificate.effective_size == 900


def test_the_widest_of_nested_ids_is_the_cluster_and_crossed_ones_are_a_question():
    rows = patients()
    assert unit_of(rows.assign(visit_id=np.arange(1440) // 3, id=range(1440))) == "patient_id"
    assert unit_of(rows.assign(site_id=np.arange(1440) % 3), ignore=["patient_id"]) == "patient_id"
    assert unit_of(patients(6, 100)) == "patient_id"
    with pytest.raises(ValueError, match="'patient_id', 'doctor_id', which cut across"):
        unit_of(rows.assign(doctor_id=np.arange(1440) % 50))
    with pytest.raises(ValueError, match="a cluster holds whole groups"):
        unit_of(rows.assign(qid=np.arange(1440) % 50 + 7), cluster="patient_id")


def test_a_users_queries_are_held_out_together_and_blank_ids_stand_alone():
    rows = patients(40, 12).assign(qid=np.arange(480) // 4, label=np.arange(480) % 2)
    rows["patient_id"] = rows["patient_id"].where(rows["patient_id"] > 2)
    training, held, *_ = read_dataset(read_frame(rows), Roles(), 0.25, 0)
    sides = [{*rows["patient_id"][part.rows.index].dropna()} for part in (training, held)]
    assert not sides[0] & sides[1]
    assert len({*training.units, *held.units}) == 38 + 6


def test_a_file_that_was_pasted_twice_is_worth_no_more():
    rows = ordinary(300)[["label", "score"]]
    once, twice = (
        workflows.certify(pd.concat([rows] * k), label="label", score="score") for k in (1, 2)
    )
    assert twice.certificate.bound == pytest.approx(once.certificate.bound, abs=0.01)
    assert "copies counted once" in twice.summary["result"]


@pytest.mark.slow
def test_an_audit_holds_out_what_fit_does_and_judges_no_row_by_its_own_patient():
    rows = patients(60, 6).rename(columns={"patient_id": "animal"})
    audited = workflows.audit(rows, cluster="animal")
    trained = workflows.fit(rows, cluster="animal", **QUICK).suspects
    assert {*audited.suspects.query("not held_out").index} == {*trained.index}
    assert (
        audited.summary["auc"]
        < 0.8
        < workflows.audit(rows, cluster="", ignore="animal").summary["auc"]
    )


@pytest.mark.slow
def test_a_drifting_table_is_tested_on_its_latest_rows_and_not_certified():
    found, future = workflows.fit(CASES / "past.csv"), pd.read_csv(CASES / "future.csv")
    assert found.certificate is None
    assert "`time='date'`" in found.summary["no_certificate"]
    chances = workflows.predict(found.model, future).scores["chance_of_higher"]
    error = 1 - roc_auc_score(future["label"], chances)
    assert 1 - found.summary["held_out"]["auc"] == pytest.approx(error, abs=0.03)
    assert chances.mean() == pytest.approx(future["label"].mean(), abs=0.15)

    timed = workflows.fit(CASES / "past.csv", time="date", **QUICK)
    assert timed.certificate.bound > error
    assert "drift" in timed.certificate.assumption
    assert timed.suspects["line"].max() == timed.summary["training_rows"] + 1


def test_a_feature_that_fades_gets_a_certificate_only_from_the_latest_rows():
    rows = ordinary(2000)[["date", "x"]]
    strength = np.where(rows["date"] < "2024-08-01", 3, 0.5)
    rows["label"] = strength * rows["x"] > np.random.default_rng(1).logistic(size=2000)
    found, timed = workflows.fit(rows, **QUICK), workflows.fit(rows, time="date", **QUICK)
    assert found.certificate is None
    assert found.summary["held_out"] == timed.summary["held_out"]
    assert timed.certificate.estimate > 0.3
    assert workflows.fit(rows, time="", **QUICK).certificate.bound < 0.25


def test_a_date_is_no_trend_beyond_the_training_rows():
    rows = ordinary().drop(columns="score")
    model = workflows.fit(rows, **QUICK).model
    days = pd.to_datetime(["2024-06-01", "2025-01-01", "2090-01-01"])
    found = workflows.predict(model, rows.iloc[[0, 0, 0]].assign(date=days))
    within, soon, late = found.scores["score"]
    assert within != soon == late
    assert "2 in 'date'" in " ".join(found.notes)


def test_the_latest_rows_of_patients_who_were_trained_on_are_left_out():
    rows = patients(200, 4).assign(day=np.arange(800) // 3 + 0.5)
    training, held, *_ = read_dataset(read_frame(rows), Roles(time="day"), 0.252, 0)
    assert rows["day"][training.rows.index].max() < rows["day"][held.rows.index].min()
    assert not {*training.units} & {*held.units}
    assert 800 - 4 < len(training.y) + len(held.y) < 800


def answers(count=2000):
    """Independent questions. A right prediction recurs, and a wrong one seldom does."""
    rng = np.random.default_rng(0)
    answer, (old, new) = rng.integers(200, size=count), rng.random((2, count)) < [[0.85], [0.7]]
    return pd.DataFrame({"old": 1 * old, "new": 1 * new, "answer": answer}).assign(
        prediction=np.where(old, answer, rng.integers(3000, size=count)),
        fault=np.where(old, "none", [f"E{k}" for k in rng.integers(30, size=count)]),
    )


@pytest.mark.parametrize("aside", [[], ["fault"], ["answer", "prediction"]])
def test_a_column_that_follows_from_the_result_is_no_cluster(aside):
    rows = answers().drop(columns=aside)
    found = workflows.certify(rows, score=["old", "new"])
    assert found.difference == theory.compare_means(rows["old"], rows["new"])
    assert workflows.certify(rows, score="old").certificate == theory.certify_mean(rows["old"])


def test_categories_bands_and_few_possible_rows_are_no_clusters():
    rows, rng = ordinary(3000), np.random.default_rng(1)
    rows = rows.assign(category_id=rng.integers(12, size=3000), group=rng.integers(12, size=3000))
    assert unit_of(rows) == "row"
    banded = rows.assign(band=pd.qcut(rows["score"], 10).astype(str))
    assert workflows.certify(banded, label="label", score="score").summary["read"]["unit"] == "row"
    age, sex = rows["age"], rng.integers(2, size=3000)
    assert unit_of(pd.DataFrame({"a": age, "b": age**2, "c": sex, "label": age > 50})) == "row"


def test_clusters_of_unlike_sizes_are_not_reweighed_unasked():
    rng, user = np.random.default_rng(0), np.r_[np.arange(1000) // 100, 10 + np.arange(1000)]
    rows = pd.DataFrame(
        {"user_id": user, "right": rng.random(2000) < np.where(user < 10, 0.4, 0.9)}
    )
    with pytest.raises(ValueError, match="large clusters differ from small ones"):
        workflows.certify(rows, score="right")
    assert workflows.certify(rows, score="right", cluster="user_id").certificate.lower > 0.8
    guests = rows.assign(user_id=np.where(user < 10, "guest", user))
    with pytest.raises(ValueError, match="'guest' is in 50% of the rows"):
        workflows.certify(guests, score="right")


@pytest.mark.parametrize("finer", [np.arange(1440) // 2, np.r_[1:1440, 1]])
def test_a_finer_id_does_not_end_the_search(finer):
    rows = patients().rename(columns={"patient_id": "mrn"}).assign(visit_id=finer)
    with pytest.raises(ValueError, match="`cluster='mrn'`"):
        unit_of(rows)
    with pytest.raises(ValueError, match="neighbouring rows are alike"):
        unit_of(rows.drop(columns="mrn"))
    scored = rows[["mrn", "visit_id", "label", "x0"]]
    assert workflows.certify(scored, label="label", score="x0").summary["read"]["cluster"] == "mrn"


@pytest.mark.parametrize("order", [np.arange(1440) < 720, np.arange(1440) ** 0.5])
def test_a_column_in_order_does_not_explain_near_copies(order):
    with pytest.raises(ValueError, match="neighbouring rows are alike"):
        unit_of(patients().drop(columns="patient_id").assign(site=order))


def test_a_test_set_needs_the_cluster_too():
    rows = patients()
    with pytest.raises(ValueError, match="the test rows need 'patient_id'"):
        workflows.fit(rows[::2], test=rows[1::2].drop(columns="patient_id"), **QUICK)


def test_a_day_is_a_cluster_if_its_results_are_alike_and_so_is_a_run_of_rows():
    rng, day = np.random.default_rng(0), np.arange(4000) // 100
    rows = pd.DataFrame({"right": rng.random(4000) < rng.beta(6, 3, 40)[day]})
    dated = rows.assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"))
    assert workflows.certify(dated, score="right").certificate.effective_size == 40
    with pytest.raises(ValueError, match="neighbouring rows are alike"):
        workflows.certify(rows, score="right")


@pytest.mark.parametrize(
    ("name", "form"), [("month", "%Y-%m"), ("day", "%Y%m%d"), ("year", "%Y"), ("date", "01/%m/%Y")]
)
def test_drift_is_seen_however_time_is_written(name, form, tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range("2015-01-01", periods=3000)
    x, strength = rng.normal(size=3000), np.where(days.year < 2021, 3, 0.3)
    rows = {name: days.strftime(form), "x": x, "label": strength * x > rng.logistic(size=3000)}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    found = workflows.fit(tmp_path / "rows.csv", **QUICK)
    assert (found.certificate, found.summary["read"]["time"]) == (None, name)


def test_a_patients_own_embeddings_do_not_vouch_for_their_label():
    rows = patients(120, 12)
    rows["label"] = (rows["x0"].groupby(rows["patient_id"]).transform("mean") > 0) * 1
    rows.loc[rows["patient_id"] == rows["patient_id"][rows["x0"].idxmax()], "label"] = 0
    points = rows[["x0", "x1"]].to_numpy() + np.eye(2)[1] * rows[["x2"]].to_numpy() / 100
    found = workflows.audit(rows[["patient_id", "label"]], embeddings=points)
    assert rows["x0"].idxmax() in found.suspects.index[:24]


def test_cleaning_a_file_of_equal_rows_moves_none_out_of_the_test():
    rng = np.random.default_rng(0)
    x, is_wrong = rng.integers(20, size=(600, 2)), rng.random(600) < 0.1
    rows = pd.DataFrame(x, columns=["a", "b"]).assign(label=(x.sum(axis=1) > 19) ^ is_wrong)

    def tested(rows):
        held = read_dataset(read_frame(rows), Roles(), 0.25, 0).held_out
        return rows.index[held.rows.index].tolist()

    found = workflows.audit(rows, on_progress=lambda *_: None)
    flagged = found.suspects.query("flagged and not held_out").index
    assert tested(found.kept) == tested(rows) != tested(rows.drop(index=flagged))
    assert 0 < len(found.flagged) < len(flagged) == found.summary["flagged_rows"]
    assert f"{len(flagged) - len(found.flagged)} flagged rows stay" in found.summary["warnings"][0]


def test_a_report_shows_no_text_that_was_set_aside():
    rows = ordinary(200).assign(remark=[f"private {k}" for k in range(200)])
    assert "private" not in workflows.fit(rows, **QUICK).report
