"""The flags that commands share. Their values are checked by the workflows."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click import Context, Parameter

Decorator = Callable[[Any], Any]

FILE = click.Path(path_type=Path, readable=False)  # the reader explains what is wrong with it
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class TableCommand(click.Command):
    """Refuses a flag for one column that is repeated, since click would keep the last."""

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args([*args])[2]
        for flag in given:
            if "COL" in (flag.metavar or "") and not flag.multiple and given.count(flag) > 1:
                raise click.BadParameter("give it once", ctx, flag)
        return super().parse_args(ctx, args)


def _read_separator(_: Context, __: Parameter, value: str | None) -> str | None:
    return value and _SEPARATORS.get(value.lower(), value)


def read_number_or_word(_: Context, __: Parameter, value: str) -> float | str:
    try:
        return float(value)
    except ValueError:
        return value


def read_order(_: Context, __: Parameter, value: str | None) -> list[str]:
    return value.split(",") if value else []


def _together(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda inner, o: o(inner), reversed(options), command)


files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=FILE)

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

nu_option = click.option(
    "--nu",
    default="auto",
    metavar="auto|NUMBER|inf",
    callback=read_number_or_word,
    help="Lower values distrust surprising pairs more; inf trusts all alike; auto validates.",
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
    click.option(
        "--best",
        type=click.Choice(["lowest", "highest"]),
        help="The end of the label that ranks first. By default the highest, except for places.",
    ),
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
        "--encoding", metavar="NAME", help="For text that is not UTF-8, UTF-16 or Windows-1252."
    ),
    click.option(
        "--sheet",
        metavar="NAME",
        multiple=True,
        help="A sheet of an Excel workbook; repeatable.",
    ),
)
