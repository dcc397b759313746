"""Labels, features and the held-out part."""

import numpy as np
import pandas as pd
import pytest

from pacpair._apps.tables import Roles, Spellings, read_dataset, read_frame, read_table

X = np.arange(40.0) + 0.5


@pytest.fixture
def read(tmp_path):
    def read(columns, holdout=0.0, seed=0, **roles):
        pd.DataFrame(columns).to_csv(path := tmp_path / "rows.csv", index=False)
        table = read_table([path])
        return read_dataset(table, Roles(**roles), holdout, seed), " ".join(table.log.notes())

    return read


def cycle(*values):
    return np.resize(np.array(values, object), 40)


@pytest.mark.parametrize(
    ("values", "order", "grades", "said"),
    [
        (["-1", "+1"], [], [-1, 1], "'+1' (20 rows) ranks above '-1'"),
        (["Yes", "no", " YES ", "No"], [], [1, 0, 1, 0], "'Yes' (20 rows) ranks above 'no'"),
        (["mid", "High", "low"], ["low", " mid", "high"], [1, 2, 0], "'High' (13 rows) ranks"),
        (["1.0", "0.0"], ["1", "0"], [0, 1], "'0.0' (20 rows) ranks above '1.0'"),
        (X, [], X, "from '39.5', which ranks highest, to '0.5'"),
    ],
)
def test_labels_become_grades_and_their_order_is_said(read, values, order, grades, said):
    examples, notes = read({"Label": cycle(*values), "x": X}, order=order)
    assert examples.training.y.tolist() == cycle(*grades).tolist()
    assert said in notes


@pytest.mark.parametrize("columns", [["sick", "x"], ["x", "sick"]])
def test_a_lone_binary_column_at_either_end_is_the_label(read, columns):
    frame = pd.DataFrame({"sick": cycle(0, 1), "x": X})[columns]
    assert read(frame)[0].roles.label == "sick"


def test_columns_are_encoded_imputed_or_set_aside(read):
    columns = {
        "": range(40),
        "ID": [f"{k:03}" for k in range(40)],
        "size": cycle(1, 2, 9, "", "NA"),
        "colour": cycle("Red", "blue", "red ", "", "NA"),
        "zone": cycle(10, 20),
        "note": [f"remark {k}" for k in range(40)],
        "secret": X,
        "label": [*cycle(0, 1)[:-1], ""],
    }
    examples, notes = read(columns, ignore=["Secret"], categorical=["zone"])
    colours = ["colour = blue", "colour = na", "colour = red"]
    assert examples.encoder.features == ["size", *colours, "zone = 10", "zone = 20"]
    assert examples.training.x[:5].tolist() == [
        [1, 0, 0, 1, 1, 0],
        [2, 1, 0, 0, 0, 1],
        [9, 0, 0, 1, 1, 0],
        [2, 0, 0, 0, 0, 1],
        [2, 0, 1, 0, 1, 0],
    ]
    assert examples.training.rows.iloc[7].tolist() == [9, "007", "1"]
    for said in ("15 in 'size', 8 in 'colour'", "many values: 'note'", "1 row with no label"):
        assert said in notes


def test_held_out_rows_do_not_shape_the_encoding(read):
    columns = {"id": range(40), "x": X, "colour": cycle("red", "blue"), "label": cycle(0, 0, 1)}
    before, _ = read(columns, holdout=0.25)
    held = before.held_out.rows.index
    columns["x"], columns["colour"][held] = np.where(np.isin(range(40), held), 1e6, X), "green"
    after, notes = read(columns, holdout=0.25)
    assert after.encoder == before.encoder
    assert after.encoder.columns[0].fill == np.median(before.training.x[:, 0])
    assert f"Ignored {len(held)} cells" in notes


@pytest.mark.parametrize("seed", range(3))
def test_groups_and_repeated_ids_are_held_out_whole(read, seed):
    columns = {"x": X, "label": cycle(0, 0, 1)}
    (training, held, *_), _ = read(columns | {"qid": cycle(*"abcdefgh")}, 0.25, seed)
    assert len(training.y) + len(held.y) == 40
    assert not set(training.rows["group"]) & set(held.rows["group"])

    (training, held, *_), notes = read(columns | {"id": cycle(*range(20))}, 0.25, seed)
    assert not set(training.rows["id"]) & set(held.rows["id"])
    assert len(training.y) + len(held.y) == 40
    assert "20 values of 'id' count as one cluster" in notes


@pytest.mark.parametrize(
    ("columns", "lines"),
    [
        (
            {"x": X, "colour": cycle("red", "blue", "")},
            [4, 5, 7, 11, 13, 17, 18, 22, 28, 29, 30, 35, 37, 38, 39],
        ),
        (
            {"x": X, "id": [f"p{k}" for k in range(40)]},
            [2, 3, 4, 6, 7, 8, 10, 11, 12, 15, 18, 24, 27, 29, 30, 32, 38, 39, 41],
        ),
        ({"x": X, "qid": np.arange(40) // 4}, [10, 11, 12, 13, 34, 35, 36, 37]),
        ({"x": cycle(0, 1)}, [2, 4, 11, 12, 13, 18, 22, 26, 31, 32, 37, 38, 39]),
    ],
)
def test_the_split_of_a_file_never_changes(read, columns, lines):
    """Users who cleaned their training rows rely on it."""
    examples, _ = read(columns | {"label": cycle(0, 0, 1)}, 0.25)
    assert examples.held_out.rows["line"].tolist() == lines


def test_svmlight_files_with_and_without_comments_join_their_queries(tmp_path):
    (tmp_path / "a").write_text("1 qid:1 1:1 # checked\n0 qid:1 1:2 # checked\n" * 4)
    (tmp_path / "b").write_text("1 qid:1 3:1\n")
    table = read_table([tmp_path / "a", tmp_path / "b"])
    joined = read_dataset(table, Roles(), 0, 0)
    assert (joined.encoder.indices, {*joined.training.groups}) == ([1, 3], {0})
    training, held, *_ = read_dataset(table, Roles(ignore=["qid"], cluster=""), 0.5, 0)
    assert "checked" in {*training.rows["id"]} & {*held.rows["id"]}  # a remark is no id


def test_copies_stay_on_one_side_of_the_split(read):
    copied = {"x": cycle(*X[:20]), "label": cycle(0, 1)}
    for columns in (copied, copied | {"id": range(40)}):
        (training, held, *_), notes = read(columns, 0.25)
        assert not np.isin(held.x, training.x).any()
        assert "20 rows repeat another" in notes
    assert read({"x": X, "label": cycle(0, 1)}, 0.25)[0].unit == "row"


def test_a_rare_label_reaches_both_parts_or_nothing_is_held_out(read):
    for seed in range(10):
        (training, held, *_), _ = read({"x": X, "label": X < 2}, 0.25, seed)
        assert (training.y.sum(), held.y.sum()) == (1, 1)
    examples, notes = read({"x": X, "label": X < 1}, 0.25)
    assert (len(examples.training.y), examples.held_out) == (40, None)
    assert "too few" in notes


@pytest.mark.parametrize(
    ("names", "choices", "roles", "chances"),
    [
        (["price1", "price2"], ["choice1", "Choice2"], {}, [1, 0]),
        (["price1", "price2"], [2, 1], {}, [0, 1]),
        (["A price", "B price"], ["a", "tie", "B"], {}, [1, 0.5, 0]),
        (["price_left", "price_right"], [0.9, 0.5, 0], {}, [0.9, 0.5, 0]),
        (["price.bus", "price.car"], ["car", "bus"], {"options": ("bus", "car")}, [0, 1]),
        (["price1", "price2"], [0, 1], {"spellings": Spellings(["0"], ["1"])}, [1, 0]),
    ],
)
def test_two_options_and_a_choice_make_preferences(read, names, choices, roles, chances):
    columns = {names[1]: -X, "age": X, "choice": cycle(*choices), names[0]: X}
    examples, notes = read(columns, **roles)
    assert examples.encoder.features == ["price"]
    np.testing.assert_array_equal(examples.training.x, np.stack([X, -X], axis=1)[..., None])
    assert examples.training.y.tolist() == cycle(*chances).tolist()
    assert "neither option: 'age'" in notes


@pytest.mark.parametrize(
    ("marks", "roles", "chance"),
    [
        (("winner", "loser"), {"options": ("winner", "loser")}, 1),
        (("loser", "winner"), {"options": ("Loser", "Winner")}, 0),
        (("kept", "dropped"), {"options": ("kept", "dropped"), "label": ""}, 1),
    ],
)
def test_options_that_say_which_one_won_need_no_label(read, marks, roles, chance):
    columns = {"winner": cycle(*"abc"), f"{marks[0]}_age": X, f"{marks[1]}_age": -X}
    examples, _ = read(columns | {"indoors": cycle(0, 1)}, **roles)
    np.testing.assert_array_equal(examples.training.x[..., 0], np.column_stack([X, -X]))
    assert examples.training.y.tolist() == [chance] * 40


@pytest.mark.parametrize("name", ["choice", "verdict"])
def test_a_label_beside_such_options_is_still_read(read, name):
    columns = {"x_chosen": X, "x_rejected": -X, name: cycle("chosen", "rejected")}
    assert read(columns, options=("chosen", "rejected"))[0].training.y.tolist() == [1, 0] * 20


def test_numbered_features_are_not_options(read):
    assert not read({"x1": X, "x2": -X, "label": cycle(1, 2)})[0].is_preference


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({"a": cycle(0, 1), "b": cycle(0, 1)}, {}, "which column is the label"),
        ({"x": X, "label": cycle("cat", "dog")}, {}, "`order` with 'cat', 'dog'"),
        ({"x": X, "label": cycle("a", "b", "c")}, {"order": ["a", "b"]}, "line 4.*'c' is not in"),
        ({"x": X, "label": cycle("yes")}, {}, "one class only, 'yes'"),
        ({"x": X, "label": cycle("")}, {}, "'label' has no values"),
        ({"x": X, "label": cycle(0, 1), "qid": cycle(0, 1)}, {}, "no group in 'qid' has two"),
        ({"x": X, "label": cycle(0, 1), "qid": cycle(1, 1, "")}, {}, "line 4.*the cell is empty"),
        ({"x": [*X[:-1], "inf"], "label": cycle(0, 1)}, {}, "line 41, column 'x': 'inf' is not"),
        ({"id": X, "label": cycle(0, 1)}, {}, "no column is left"),
        ({"p1": X, "p2": X, "choice": cycle(0, 1)}, {}, "values found are '0', '1'.*`first_wins`"),
        ({"p_bus": X, "p_car": X}, {"options": ("bus", "car")}, "which column is the label"),
        ({"p1": X, "p2": X, "p3": X, "choice": cycle(1, 2)}, {}, "a third option"),
        ({"p1": X, "p2": X, "choice": cycle(1, 2)}, {"options": ("x", "y")}, "no columns pair up"),
    ],
)
def test_unusable_tables_are_refused(read, columns, roles, message):
    with pytest.raises(ValueError, match=message):
        read(columns, **roles)


def test_dates_are_features_and_the_features_are_named(read):
    days = pd.date_range("2025-01-01", periods=40)
    examples, notes = read({"x": X, "day": days.strftime("%d.%m.%Y"), "label": cycle(0, 1)})
    assert examples.training.x[:, 1].tolist() == (days - pd.Timestamp(0)).days.tolist()
    assert "'day' is read as days since 1970. 2 features from 'x', 'day'." in notes


def untested(training_ids, test_ids, name="id", **roles):
    """How many of the test rows, with these ids, no certificate may count."""
    rng = np.random.default_rng(0)
    frames = [
        pd.DataFrame({name: ids, "x": rng.normal(size=len(ids))}).assign(
            label=rng.permutation(len(ids)) % 2, query=np.arange(len(ids)) // 4 + start
        )
        for ids, start in ((training_ids, 0), (test_ids, 1000))
    ]
    table, test = (read_frame(f if "group" in roles else f.drop(columns="query")) for f in frames)
    dataset = read_dataset(table, Roles(**roles), 0.25, 0, test)
    assert len(dataset.training.y) == len(table) == len(training_ids)
    return len(test_ids) - dataset.are_units_new * len(dataset.held_out.y)


@pytest.mark.parametrize(
    ("training", "test", "count"),
    [
        ([f"p{k}" for k in range(40)], [f"P{k}" for k in range(37, 57)], 3),
        (range(1, 41), range(40, 60), 1),
        (range(1, 81), range(1, 81, 4), 20),  # a sample of the training rows' items
        (range(11, 81), range(1, 21), 10),
        (np.repeat(range(1, 21), 2), range(1, 21), 20),  # later visits of each patient
        (np.arange(500.0, 540), [f"0{k}" for k in range(538, 558)], 2),
    ],
)
def test_a_test_row_whose_id_was_trained_on_is_not_certified(training, test, count):
    assert untested(training, test) == count
    assert untested(training, test, cluster="") == 0


@pytest.mark.parametrize(
    ("training", "test"),
    [
        (range(40), range(20)),
        (range(1, 41), np.random.default_rng(0).permutation(20)),
        (np.setdiff1d(range(1, 81), [1, 17, 60]), range(1, 21)),  # after cleaning
    ],
)
def test_files_that_each_number_their_own_rows_share_no_item(training, test):
    assert untested(training, test) == 0


def test_blank_ids_indices_and_the_ids_within_groups_are_not_shared_items():
    names = [f"p{k}" for k in range(40)]
    assert not untested([*names, ""], ["", *map("q{}".format, range(20))])
    assert not untested(names, names[:20], group="query")
    assert not untested(range(50, 90), range(80, 100), name="index")
    assert untested(range(50, 90), range(80, 100), name="index", id="index") == 10


@pytest.mark.parametrize("rows", [5000, 5001])
def test_each_part_of_a_wide_table_has_its_own_rows_and_the_training_median(rows):
    x = np.random.default_rng(0).normal(size=(rows, 70))
    x[::7, 40] = np.nan
    frame = pd.DataFrame(x).add_prefix("x").assign(label=np.arange(rows) % 2)
    training, held, encoder, *_ = read_dataset(read_frame(frame), Roles(), 0.25, 0)
    medians = np.nanmedian(x[training.rows["line"] - 1], axis=0)
    assert [column.fill for column in encoder.columns] == medians.tolist()
    for part in (training, held):
        expected = np.where(np.isnan(x), medians, x)[part.rows["line"] - 1]
        np.testing.assert_array_equal(part.x, expected)


@pytest.mark.parametrize("bare", [X[::-1], np.arange(40)])
def test_one_option_may_lack_the_currency_of_the_other(read, bare):
    columns = {"price_a": [f"${x}" for x in X], "price_b": bare, "choice": cycle("a", "b")}
    np.testing.assert_array_equal(read(columns)[0].training.x[..., 0], np.column_stack([X, bare]))


@pytest.mark.parametrize("forms", [("${}", "€{}"), ("{} kg", "{}")])
def test_options_in_different_units_draw_a_warning(forms):
    a, b = ([form.format(x) for x in X] for form in forms)
    columns = {"size_a": a, "size_b": b, "x_a": X, "x_b": -X, "choice": cycle("a", "b")}
    table = read_frame(pd.DataFrame(columns))
    assert read_dataset(table, Roles(), 0, 0).encoder.features == ["x"]
    assert any("'size_a', 'size_b' differ in their unit" in text for text in table.log.warnings())
