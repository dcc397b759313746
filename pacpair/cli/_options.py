"""The flags that commands share, and the one line in which a command fails."""

import functools
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]

FILE = click.Path(path_type=Path, readable=False)  # the reader explains what is wrong with it
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class Refusal(click.ClickException):
    exit_code = 2


class TableCommand(click.Command):
    """Refuses a flag for one column that is repeated, since click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given: Any = self.make_parser(ctx).parse_args([*args])[2]
        for flag in given:
            if "COL" in (flag.metavar or "") and not flag.multiple and given.count(flag) > 1:
                raise click.BadParameter("give it once", ctx, flag)
        return super().parse_args(ctx, args)


def refusing(command: Command) -> Command:
    """Make messages name flags, and fail in one line: with status 2 for bad input, or else 1."""

    @functools.wraps(command)
    def run(**flags: Any) -> None:
        from pacpair._apps.tables import Syntax, printable, using_syntax

        try:
            with using_syntax(Syntax(_as_flag, "pacpair {}".format)):
                command(**flags)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:
            file = error.filename2 or error.filename
            raise Refusal(printable(f"{file}: {error.strerror}" if file else str(error))) from None
        except ValueError as error:
            raise Refusal(printable(str(error))) from None
        except RuntimeError as error:
            raise click.ClickException(printable(str(error))) from None

    return run


def _as_flag(keyword: str, value: Any) -> str:
    from pacpair._apps.tables import quoted

    flag = "--" + keyword.replace("_", "-")
    if value is None or value is True:
        return flag
    if value is False:
        return f"--no-{keyword}"
    if isinstance(value, tuple):
        return " ".join([flag, *value])
    return f"{flag} {quoted(value) if isinstance(value, str) else value}"


def _read_separator(_: Any, __: Any, value: str | None) -> str | None:
    separator = value and _SEPARATORS.get(value.lower(), value)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise click.BadParameter("give one character, 'tab' or 'space'")
    return separator


def _read_encoding(_: Any, __: Any, value: str | None) -> str | None:
    try:
        return value and io.TextIOWrapper(io.BytesIO(), value).encoding
    except LookupError:
        raise click.BadParameter(f"{value!r} is not a text encoding") from None


def _read_nu(_: Any, __: Any, value: str) -> float | str:
    try:
        nu = value if value == "auto" else float(value)
    except ValueError:
        nu = math.nan
    if nu != "auto" and not float(nu) > 0:
        raise click.BadParameter(f"{value!r} is not 'auto', a positive number or 'inf'")
    return nu


def read_order(_: Any, __: Any, value: str | None) -> list[str]:
    return value.split(",") if value else []


def refuse_nan(_: Any, __: Any, value: float | None) -> float | None:
    if value is not None and math.isnan(value):  # click finds it within any range
        raise click.BadParameter("nan is not a number")
    return value


def _together(*options: Command) -> Command:
    return lambda command: functools.reduce(lambda inner, o: o(inner), reversed(options), command)


bom_option = click.option(
    "--bom", is_flag=True, help="Begin CSV with a byte order mark, so that Excel reads names right."
)

output_options = _together(
    click.option(
        "--out", type=FILE, metavar="DIR", required=True, help="The folder for the results."
    ),
    bom_option,
)

seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The random seed."
)

training_options = _together(
    output_options,
    click.option(
        "--nu",
        default="auto",
        metavar="auto|NUMBER|inf",
        callback=_read_nu,
        help="Lower values distrust surprising pairs more; inf trusts all alike; auto validates.",
    ),
    seed_option,
)

outcome_options = _together(
    *(
        click.option(
            flag,
            metavar="VALUE",
            multiple=True,
            help=f"An outcome that means {meaning}; repeatable.",
        )
        for flag, meaning in [
            ("--first-wins", "that the first won"),
            ("--second-wins", "that the second won"),
            ("--tie", "a tie"),
            ("--skip", "no result"),
        ]
    )
)

cluster_option = click.option(
    "--cluster",
    metavar="COL",
    help="What rows that are alike share, such as a patient. By default, an id that recurs; '' if "
    "the rows are independent.",
)

best_option = click.option(
    "--best",
    type=click.Choice(["lowest", "highest"]),
    help="The end of the label that ranks first. By default the highest, except for places.",
)

column_options = _together(
    click.option("--id", metavar="COL", help="A column that names each row and is not a feature."),
    click.option(
        "--ignore", metavar="COL", multiple=True, help="A column to leave out; repeatable."
    ),
    click.option(
        "--categorical", metavar="COL", multiple=True, help="A column of categories; repeatable."
    ),
    click.option(
        "--feature",
        metavar="COL",
        multiple=True,
        help="A column to learn from even if it looks like an id or a count; repeatable.",
    ),
    best_option,
    click.option(
        "--order", metavar="LOW,...,HIGH", callback=read_order, help="The label's values, in order."
    ),
    click.option(
        "--options",
        nargs=2,
        metavar="A B",
        help="Learn preferences, from pairs of columns such as price_A and price_B.",
    ),
)

file_options = _together(
    click.option(
        "--header",
        type=click.IntRange(0),
        metavar="LINE",
        help="The line of the column names, or 0 if there are none. This flag and those below "
        "are needed only when a message asks for them.",
    ),
    click.option(
        "--separator", metavar="CHARACTER", callback=_read_separator, help="Or 'tab' or 'space'."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--encoding",
        metavar="NAME",
        callback=_read_encoding,
        help="For text that is not UTF-8, UTF-16 or Windows-1252.",
    ),
    click.option(
        "--sheet",
        metavar="NAME",
        multiple=True,
        help="A sheet of an Excel workbook; repeatable.",
    ),
)
