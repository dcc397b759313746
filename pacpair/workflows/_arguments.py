"""Checks of the workflows' arguments. Each takes what a caller gave, and returns it in one type."""

from collections.abc import Callable, Iterable
from numbers import Integral, Real

from pacpair._apps.tables import Dialect, Roles, Spellings, argument

OnProgress = Callable[[str, str], object]  # takes the kind of a message, and its text
Names = str | Iterable[str]  # one, or several
Values = str | float | Iterable[str | float]  # of cells: one, or several

_LARGEST_SEED = 2**32 - 1


def require(condition: object, name: str, expected: str, value: object) -> None:
    if not condition:
        raise ValueError(f"{argument(name)} must be {expected}; got {value!r}")


def read_integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, Integral) and low <= int(value) <= high:
        return int(value)
    raise ValueError(
        f"{argument(name)} must be a whole number from {low} to {high:,}; got {value!r}"
    )


def read_seed(seed: int) -> int:
    return read_integer("seed", seed, 0, _LARGEST_SEED)


def read_number(name: str, value: float) -> float:
    require(isinstance(value, Real), name, "a number", value)
    return float(value)


def read_holdout(share: float) -> float:
    require(0 <= read_number("holdout", share) <= 0.9, "holdout", "from 0 to 0.9", share)
    return float(share)


def read_delta(delta: float) -> float:
    require(0 < read_number("delta", delta) < 1, "delta", "above 0 and below 1", delta)
    return float(delta)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def read_nu(nu: float | str) -> float | str:
    if is_auto(nu):
        return nu
    is_valid = isinstance(nu, Real) and float(nu) > 0
    require(is_valid, "nu", "'auto', a positive number or inf", nu)
    return float(nu)


def read_choice(name: str, value: str | None, *choices: str) -> str | None:
    require(value in (None, *choices), name, " or ".join(map(repr, choices)), value)
    return value


def read_best(best: str | None) -> str | None:
    return read_choice("best", best, "lowest", "highest")


def as_list(value: object) -> list[object]:
    """A lone value as a list of one, so that text is never taken letter by letter."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def read_name(name: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    # A number is refused, since pandas counts unnamed columns from 0 and the tables from 1.
    raise ValueError(
        f"`{name}` must be a name, as text; columns without names are '1', '2', ...; got {value!r}"
    )


def read_names(name: str, values: Names | None) -> list[str]:
    return [str(read_name(name, value)) for value in as_list(values)]


def read_values(values: Values | None) -> list[str]:
    """Cells are compared as text, in which 1 and 1.0 are alike."""
    return [str(value) for value in as_list(values)]


def read_pair(name: str, texts: list[str]) -> tuple[str, str] | None:
    require(len(texts) in (0, 2), name, "a pair", texts)
    return (texts[0], texts[1]) if texts else None


def read_spellings(first_wins: Values, second_wins: Values, tie: Values, skip: Values) -> Spellings:
    return Spellings(*map(read_values, (first_wins, second_wins, tie, skip)))


def read_roles(
    *,
    label: str | None,
    group: str | None,
    cluster: str | None,
    categorical: Names,
    order: Values,
    best: str | None,
    spellings: Spellings,
    time: str | None = None,
    id: str | None = None,
    ignore: Names = (),
    feature: Names = (),
    options: Values | None = None,
) -> Roles:
    return Roles(
        label=read_name("label", label),
        group=read_name("group", group),
        cluster=read_name("cluster", cluster),
        categorical=read_names("categorical", categorical),
        order=read_values(order),
        best=read_best(best),
        spellings=spellings,
        time=read_name("time", time),
        id=read_name("id", id),
        ignore=read_names("ignore", ignore),
        features=read_names("feature", feature),
        options=read_pair("options", read_values(options)),
    )


def read_dialect(
    header: int | None,
    separator: str | None,
    decimal: str | None,
    encoding: str | None,
    sheet: Names,
) -> Dialect:
    is_line = header is None or (isinstance(header, Integral) and int(header) >= 0)
    require(is_line, "header", "the line of the column names, or 0 if there are none", header)
    is_character = isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'
    expected = "one character, and no quote or line end"
    require(separator is None or is_character, "separator", expected, separator)
    require(not encoding or _is_encoding(encoding), "encoding", "a text encoding", encoding)
    return Dialect(
        separator=separator,
        decimal=read_choice("decimal", decimal, ".", ","),
        header=None if header is None else int(header),
        encoding=encoding,
        sheet=read_values(sheet),
    )


def _is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, TypeError):
        return False
    return True
