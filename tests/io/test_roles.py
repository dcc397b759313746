"""Counters, groups, places and leaks are known by their values, and ordinary columns work."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from pacpair._apps.tables import (
    OwnModel,
    Request,
    Roles,
    Spellings,
    read_audited,
    read_dataset,
    read_frame,
    read_table,
)
from pacpair.estimators import FeatureMap, Scaling
from pacpair.io import parse_model, scorer_json

N = 240
rng = np.random.default_rng(0)
X = rng.normal(size=N).round(4)
BASE = pd.DataFrame({"x": X, "label": 1 * (X + rng.logistic(size=N) > 0)})
NOISE = rng.integers(1, 5000, N)


def read(data, **roles):
    table = read_table([data]) if isinstance(data, Path) else read_frame(data)
    dataset = read_dataset(table, Roles(**roles), 0, 0)
    return dataset, " ".join(table.log.notes()), " ".join(table.log.warnings())


def saved(encoder):
    """A model whose score is the sum of the features."""
    width = len(encoder.features)
    scaling = Scaling(np.zeros(width), np.ones(width), np.full(width, np.inf))
    text = scorer_json(
        SimpleNamespace(_map=FeatureMap(scaling, [np.ones((width, 1))], [])), encoder, None
    )
    return parse_model(text)


def test_an_ordinary_table_draws_no_doubt():
    blanks = np.where(NOISE % 9 == 0, np.nan, NOISE)
    dataset, _, warnings = read(BASE.assign(income=blanks, age=NOISE % 60, month=np.arange(N) % 12))
    assert (dataset.encoder.features, warnings) == (["x", "income", "age", "month"], "")


@pytest.mark.parametrize(
    "values",
    [
        np.arange(N),
        np.arange(N, 0, -1) * 10.0,
        5000 + rng.permutation(N),
        rng.permutation(2 * N)[:N],
        np.arange(N) % (N // 2 + 30),
    ],
)
def test_counters_are_set_aside_whatever_their_name(values):
    dataset, notes, _ = read(BASE.assign(Nr=values))
    assert dataset.encoder.features == ["x"]
    assert "number the rows: 'Nr'; see `feature`" in notes
    assert read(BASE.assign(Nr=values), features=["nr"])[0].encoder.features == ["x", "Nr"]


@pytest.mark.parametrize("leak", [BASE["label"] * 3 + NOISE / 5000, BASE["label"] * 2 + NOISE % 2])
@pytest.mark.parametrize("as_words", [False, True])
def test_a_column_that_alone_orders_the_pairs_is_doubted(leak, as_words):
    leak = leak.map(lambda value: "abcde"[int(value)]) if as_words else leak
    assert "'paid' alone orders 100.0% of the pairs" in read(BASE.assign(paid=leak))[2]


@pytest.mark.parametrize(
    ("name", "values"),
    [("year", 1801 + np.arange(N)), ("area", NOISE.cumsum()), ("seed_rank", rng.permutation(N))],
)
def test_what_may_be_a_counter_stays_a_feature(name, values):
    dataset, _, warnings = read(BASE.assign(**{name: values}))
    assert (dataset.encoder.features, warnings) == (["x", name], "")


@pytest.mark.parametrize("order", [BASE["label"], X])
def test_a_rising_number_is_a_question_if_the_label_follows_the_rows_too(order):
    rows = BASE.iloc[np.argsort(order)].assign(ref=NOISE.cumsum())
    with pytest.raises(ValueError, match=r"`ignore='ref'`.*`feature='ref'`"):
        read(rows)
    assert read(rows, ignore=["ref"])[0].encoder.features == ["x"]
    assert read(rows, features=["ref"])[0].encoder.features == ["x", "ref"]


def test_sets_are_found_by_their_values_and_shared_ids_are_clusters():
    sets = np.arange(N) // 3
    chosen = BASE.assign(label=BASE.groupby(sets)["x"].rank() == 2, obs=sets).sample(
        frac=1, random_state=0
    )
    assert read(chosen)[0].roles.group == "obs"
    assert read(chosen, group="")[0].roles.group is None
    renumbered = chosen.sort_index().assign(obs=sets % 8)
    with pytest.raises(ValueError, match=r"in each run of one 'obs'.*`group=''`"):
        read(renumbered)
    assert read(renumbered, group="")[0].roles.group is None
    assert read(BASE.assign(session=sets))[0].roles.cluster == "session"
    assert read(BASE.assign(session=sets), cluster="")[0].unit == "row"


def test_places_run_backwards_and_half_the_evidence_is_a_question():
    places = rng.permuted(np.tile([1, 2, 3, 4], (N // 4, 1)), axis=1).ravel()
    races = pd.DataFrame({"heat": np.arange(N) // 4, "x": X, "Finish": places, "result": places})
    for roles in ({"group": "heat"}, {}):
        dataset = read(races, label="finish", ignore=["result"], **roles)[0]
        assert (dataset.roles.group, dataset.training.y.tolist()) == ("heat", [*4 - places])
    flags = {"label": "result", "group": "heat", "ignore": ["finish"]}
    for data, roles in ((races, flags), (BASE.assign(rank=NOISE % 4), {"label": "rank"})):
        with pytest.raises(ValueError, match="`best='lowest'` or `best='highest'`"):
            read(data, **roles)
    for best, grades in (("lowest", 4 - places), ("highest", places)):
        dataset, _, warnings = read(races, best=best, **flags)
        assert (dataset.training.y.tolist(), warnings) == ([*grades], "")
    graded = races.drop(columns="Finish").rename(columns={"result": "relevance"})
    dataset, _, warnings = read(graded, group="heat")
    assert (dataset.training.y.tolist(), warnings) == ([*places], "")


def test_a_cross_tabulation_is_a_question():
    cells = pd.MultiIndex.from_product(
        [[*"abc"], [*"mf"], ["no", "yes"]], names=["k", "s", "label"]
    )
    table = pd.DataFrame({"Freq": NOISE[:12]}, cells).reset_index()
    with pytest.raises(ValueError, match="as many cases as 'Freq'"):
        read(table)
    assert "Freq" in read(table, features=["Freq"])[0].encoder.features


def test_letors_unjudged_rows_are_skipped(tmp_path):
    (path := tmp_path / "rows").write_text("".join(f"{y} qid:1 1:{y + 3}\n" for y in (2, -1, 0, 1)))
    dataset, _, warnings = read(path)
    assert dataset.training.y.tolist() == [2, 0, 1]
    assert "not judged" in warnings
    assert len(read(path, order=["-1", "0", "1", "2"])[0].training.y) == 4
    frame = pd.DataFrame({"qid": 1, "f1": X[:4], "f2": X[4:8], "label": [2, -1, 0, 1]})
    with pytest.raises(ValueError, match=r"give `skip='-1'`.*`best='highest'`"):
        read(frame)
    assert read(frame, best="highest")[0].training.y.tolist() == [2, -1, 0, 1]
    with pytest.raises(ValueError, match="If that means not judged"):
        read(frame.assign(label=[1, -1, 0, 1]))
    assert read(frame, spellings=Spellings(skip=["-1"]))[0].training.y.tolist() == [2, 0, 1]


def test_a_side_file_gives_a_table_its_groups(tmp_path):
    (path := tmp_path / "rank.tsv").write_text("2\t0.5\t1\n0\t0.1\t3\n1\t0.7\t2\n0\t0.2\t5\n")
    (side := tmp_path / "rank.tsv.query").write_text("2\n2\n")
    dataset = read(path)[0]
    assert (dataset.training.groups.tolist(), dataset.encoder.file_width) == ([0, 0, 1, 1], 3)
    assert dataset.training.y.tolist() == [2, 0, 1, 0]
    side.write_text("3\n")
    with pytest.raises(ValueError, match="its groups hold 3 rows, but there are 4"):
        read(path, label="1")


def test_columns_that_are_set_aside_keep_rows_apart():
    twice = pd.concat([BASE[:60]] * 2)
    for remarks, are_copies in ((np.arange(120) % 60, True), (np.arange(120), False)):
        table = read_frame(twice.assign(remark=[f"about {k}" for k in remarks]))
        assert (read_dataset(table, Roles(), 0.25, 0).unit == "distinct row") == are_copies


CENTS = NOISE * 1.25 - 2000
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(NOISE, "D")
SINCE = (DAYS - pd.Timestamp(0)).days
SIZES = pd.Categorical.from_codes(NOISE % 3, ["small", "medium", "large"], ordered=True)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([f"{v:.2f}%" for v in CENTS], CENTS / 100),
        ([f"{v:.2f} %".replace(".", ",") for v in CENTS], CENTS / 100),
        ([f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})" for v in CENTS], CENTS),
        ([f"{v:.2f}\u00a0€".replace(".", ",") for v in CENTS], CENTS),
        ([f"{v:.2f}" if v > 0 else f"{-v:.2f}-" for v in CENTS], CENTS),
        ([f"{v} kg" for v in NOISE], NOISE),
        (DAYS, SINCE),
        (DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"), SINCE),
        *((DAYS.strftime(form), SINCE) for form in ("%F", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")),
        (SIZES, NOISE % 3),
        (pd.cut(NOISE, [0, 999, 2000, 5000]), np.digitize(NOISE, [1000, 2001])),
    ],
)
def test_ordinary_columns_become_one_feature_and_are_saved(cells, values):
    dataset = read(frame := BASE.assign(c=cells))[0]
    np.testing.assert_allclose(dataset.training.x[:, 1], values)
    model = saved(dataset.encoder)
    np.testing.assert_allclose(model.predict(frame), X + values)


@pytest.mark.parametrize("days", [DAYS, DAYS.date, DAYS.strftime("%F")])
def test_a_report_gets_a_date_as_a_date(days):
    assert read(BASE.assign(day=days))[0].shown.row(0)["day"] == f"{DAYS[0]:%F}"


@pytest.mark.parametrize("score", [[], ["x"]])
def test_an_audit_keeps_no_text_that_was_set_aside(score):
    table = read_frame(BASE.assign(age=NOISE % 60, remark=[f"private {k}" for k in range(N)]))
    audited = read_audited(table, Request(Roles(), None, None, None, OwnModel(score), False, 0, 0))
    assert [*audited.shown.row(0)] == (["age"] if score else ["x", "age"])


def test_a_saved_model_refuses_another_unit():
    model = saved(read(BASE.assign(c=[f"{v}%" for v in NOISE]))[0].encoder)
    for cell in ("5", "$5", 5):
        with pytest.raises(ValueError, match=r"line 1, column 'c'.*%"):
            model.predict(BASE.assign(c=cell))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{v} {'kg' if v % 2 else 'lb'}" for v in NOISE],
        [f"{1 + v % 12}/{1 + v // 12 % 12}/{2000 + v % 20}" for v in NOISE],
        [f"{v}" if v % 5 else f"PC {v}" for v in NOISE],
        [f"1.{v % 12 + 1}.{v % 17 + 13}" for v in NOISE],
    ],
)
def test_an_odd_column_is_set_aside(cells):
    dataset, notes, _ = read(BASE.assign(odd=cells))
    assert dataset.encoder.features == ["x"]
    assert "Set aside" in notes
    assert not any(cell in notes for cell in cells)


def test_a_word_among_numbers_is_a_blank_which_may_be_the_signal():
    is_blank = (BASE["label"] == 0) & (NOISE % 2 == 0)
    dataset, _, warnings = read(
        frame := BASE.assign(c=np.where(is_blank, "refused", NOISE.astype(str)))
    )
    assert "'refused' is not a number" in warnings
    assert dataset.training.x[:, 2].tolist() == is_blank.tolist()
    model = saved(dataset.encoder)
    np.testing.assert_allclose(model.predict(frame), dataset.training.x.sum(axis=1))


def test_hundreds_of_categories_are_features():
    towns = [f"town {k % 300}" for k in range(10 * N - 1)]
    dataset = read(BASE.sample(10 * N, replace=True, random_state=0).assign(town=[*towns, "rare"]))[
        0
    ]
    assert len(dataset.encoder.features) == 301
    assert dataset.training.x[:, 1:].sum(axis=1).tolist() == [1] * len(towns) + [0]


def test_the_order_of_a_categorical_label_is_kept(tmp_path):
    (frame := BASE.assign(label=SIZES)).to_parquet(tmp_path / "rows.parquet")
    for data in (frame, tmp_path / "rows.parquet"):
        assert read(data)[0].training.y.tolist() == SIZES.codes.tolist()
    codes = read(BASE.assign(zone=pd.Categorical(NOISE % 2)))[0]
    assert codes.encoder.features == ["x", "zone = 0", "zone = 1"]
