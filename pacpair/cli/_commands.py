"""The six commands: each one's flags, its call of a workflow, and what it then prints.

`workflows` and `report` load their names on first use, so that `--help` is instant.
"""

import contextlib
import json
import math
import sys
from pathlib import Path
from typing import Any

import click

from pacpair import workflows
from pacpair._apps import defaults, report, tables
from pacpair.cli._cache import keeping_compiled_code
from pacpair.cli._options import (
    FILE,
    TableCommand,
    bom_option,
    cluster_option,
    column_options,
    file_options,
    files_argument,
    nu_option,
    outcome_options,
    output_options,
    read_number_or_word,
    read_order,
    seed_option,
)
from pacpair.cli._terminal import Progress, refusing

_FIT_EXAMPLES = """\b
Examples:
  pacpair fit loans.csv --label repaid --out results
  pacpair fit S1.txt S2.txt S3.txt --out results
  pacpair fit visits.csv --cluster patient --time date --out results
"""


@click.command(cls=TableCommand, epilog=_FIT_EXAMPLES)
@files_argument
@output_options
@nu_option
@seed_option
@click.option(
    "--label",
    metavar="COL",
    help="The column to rank by, or the choice. By default, one with a name like label or "
    "choice, or else the first or last if it alone has two values. With --options, '' says that "
    "the first option always wins.",
)
@click.option(
    "--group",
    metavar="COL",
    help="A query or choice set, within which rows are compared; '' for none.",
)
@cluster_option
@click.option(
    "--time",
    metavar="COL",
    help="Dates or numbers, of which the latest are held out; '' if no column is a time.",
)
@column_options
@outcome_options
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    default=defaults.HOLDOUT,
    help="The share held out for the certificate. With 0, every row gets a suspicion.",
)
@click.option(
    "--test",
    type=FILE,
    metavar="FILE",
    multiple=True,
    help="Rows to test and certify on instead; all the others are then trained on. Repeatable.",
)
@click.option(
    "--delta",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    help="The chance that the certificate fails.",
)
@click.option(
    "--model",
    type=click.Choice(["auto", "linear", "network"]),
    default="auto",
    help="auto takes whichever validates better, or a blend of the two.",
)
@click.option(
    "--penalty",
    type=click.FloatRange(0, math.inf, max_open=True),
    metavar="NUMBER",
    help="The strength of the ridge on the weights. By default it is validated.",
)
@click.option(
    "--hidden",
    type=click.IntRange(1, 1024),
    metavar="WIDTH",
    multiple=True,
    help="Train a plain network with a hidden layer of this width; repeatable.",
)
@file_options
@refusing
@keeping_compiled_code()
def fit(files: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Learn from labelled rows, or from choices between two options.

    FILE is CSV, TSV, Excel, Parquet, JSON Lines, ARFF or svmlight/LETOR. DIR gets model.json,
    summary.json, suspects.csv (the labels to check) and report.html.
    """
    with Progress() as progress:
        result = workflows.fit(files, out=out, on_progress=progress, **flags)
        progress.say(*report.fit_lines(result.summary, out))


_RATE_LAYOUTS = """\b
Some layouts that need no flags (the manual lists all):
  model_a, model_b, winner [, judge]          arena battles
  left, right, winner [, worker]              evalica
  left, right, label [, worker]               crowd-kit
  winner, loser [, wloc]
  white, black, result                        chess
  player_1, player_2, wins_1, wins_2          tallies, or a matrix of wins
  home_team, away_team, home_score, away_score [, neutral]
  race, player, position                      rankings
  PrefLib's .soc, .soi, .toc and .toi files

\b
Any other:
  pacpair rate tasting.csv --out results --first cup --second mug \\
    --winner verdict --first-wins C --second-wins M --tie same
"""


@click.command(cls=TableCommand, epilog=_RATE_LAYOUTS)
@files_argument
@output_options
@nu_option
@click.option("--first", metavar="COL", help="The first item's name.")
@click.option("--second", metavar="COL", help="The second item's name.")
@click.option(
    "--winner", metavar="COL", help="The outcome: a side, a tie, a name, 2-1 or a chance."
)
@click.option("--scores", metavar="COL COL", nargs=2, help="Or two scores; the higher wins.")
@click.option("--wins", metavar="COL COL", nargs=2, help="Or how many votes each item won.")
@outcome_options
@click.option(
    "--voter",
    metavar="COL",
    help="Who voted; by default such as voter, worker or judge. Nobody then speaks for the crowd "
    "by casting more votes. With '', every vote counts alike.",
)
@click.option(
    "--count",
    metavar="COL",
    help="How many times each vote was cast; by default count. With '', once.",
)
@click.option("--id", metavar="COL", help="Names each vote; by default id or question_id.")
@click.option(
    "--merge-alike",
    is_flag=True,
    help="Join names that differ only in case, spaces or punctuation.",
)
@click.option(
    "--home/--no-home",
    default=None,
    help="Learn an advantage for the first item, such as home ground or being shown first. "
    "By default, for home and away columns, and wherever the votes clearly show one.",
)
@click.option("--neutral", metavar="COL", help="True where there is no such advantage.")
@click.option("--venue", metavar="COL", help="Or H, A or N: where the first item played.")
@click.option("--ranking", metavar="COL", help="For races or ballots: which one a row belongs to.")
@click.option("--item", metavar="COL", help="For races or ballots: the item's name.")
@click.option("--place", metavar="COL", help="For races or ballots: its place, or its points.")
@click.option(
    "--best",
    type=click.Choice(["lowest", "highest"]),
    help="The end of --place or --scores that wins. For places it is the lowest.",
)
@click.option(
    "--unranked",
    type=click.Choice(["last", "absent"]),
    help="An item that a ranking leaves out lost, as on a ballot of the top few, or took no part. "
    "By default absent, or a message asks.",
)
@click.option(
    "--cluster",
    metavar="COL",
    help="What dependent votes share, which widens the intervals; by default a prompt or a "
    "question. With '', nothing.",
)
@click.option(
    "--covariate",
    metavar="COL",
    multiple=True,
    help="A number that favours the first item, or the common name of a pair such as length_left "
    "and length_right; repeatable.",
)
@click.option("--time", metavar="COL", help="Dates or numbers, for current form.")
@click.option(
    "--dates", type=click.Choice(["day-first", "month-first"]), help="Needed if a message asks."
)
@click.option(
    "--half-life",
    default="auto",
    metavar="auto|NUMBER",
    callback=read_number_or_word,
    help="The age at which a vote counts half, in days for dates; auto validates forwards in time.",
)
@click.option("--by", metavar="COL", help="Also give a board for each of these categories.")
@click.option(
    "--min-votes",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="An item with fewer votes is provisional: listed last, without a rank.",
)
@click.option("--hide-provisional", is_flag=True, help="Leave those items out of the tables.")
@click.option(
    "--repair",
    is_flag=True,
    help="Discount voters who guess or reverse their votes, and blocs. An honest minority looks "
    "the same.",
)
@click.option(
    "--penalty",
    default="auto",
    metavar="auto|NUMBER",
    callback=read_number_or_word,
    help="A ridge on the ratings; auto chooses the prior that suits the pairings.",
)
@click.option("--elo", is_flag=True, help="Show ratings on the Elo scale, not as log-odds.")
@file_options
@refusing
def rate(files: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Rate named items from votes, match results or rankings.

    It prints the leaderboard. DIR gets ratings.csv, next_pairs.csv, suspects.csv, model.json,
    summary.json and report.html, and a table each for any voters, categories and times. The fit is
    exact, and --nu auto trusts all votes alike.
    """
    with Progress() as progress:
        result = workflows.rate(files, out=out, on_progress=progress, **flags)
        ratings, voters, over_time = result.ratings, result.suspect_voters, result.ratings_over_time
        progress.say(*report.rate_lines(result.summary, ratings, voters, over_time, out))


_AUDIT_EXAMPLES = """\b
Examples:
  pacpair audit loans.csv --label repaid --out audit
  pacpair audit scored.csv --label spam --score chance --holdout 0 --out audit
  pacpair audit texts.csv --encoder sentence-transformers/all-MiniLM-L6-v2 --out audit
"""


@click.command(cls=TableCommand, epilog=_AUDIT_EXAMPLES)
@files_argument
@output_options
@click.option("--label", metavar="COL", help="The label or the outcome; '' if --first always wins.")
@click.option(
    "--group", metavar="COL", help="A query or respondent; for replies, the prompt; '' for none."
)
@cluster_option
@click.option(
    "--score",
    metavar="COL",
    multiple=True,
    help="Your own model's scores, from out of fold; nothing is then trained. Repeat it with a "
    "column for each class, or for each of two sides.",
)
@click.option("--voter", metavar="COL", help="Who gave each label; '' for none.")
@click.option("--first", metavar="COL", help="The first item or reply, if its name is unusual.")
@click.option("--second", metavar="COL", help="The second one.")
@click.option(
    "--encoder",
    metavar="NAME|DIR",
    help="For labelled texts or replies, a sentence encoder from the Hugging Face hub or a folder.",
)
@click.option(
    "--holdout",
    type=click.FloatRange(0, 0.9),
    help="The share that fit will hold out, which is always kept; 0 if you need no certificate. "
    f"By default {defaults.HOLDOUT} for rows that fit reads, and otherwise 0.",
)
@seed_option
@column_options
@outcome_options
@file_options
@refusing
@keeping_compiled_code()
def audit(files: tuple[Path, ...], out: Path, **flags: Any) -> None:
    """Find the labels to check.

    FILE holds classes or grades of rows or texts, choices, votes, or chosen and rejected replies.
    DIR gets suspects.csv, report.html, summary.json, and the kept and the flagged rows in FILE's
    own format.
    """
    with Progress() as progress:
        result = workflows.audit(files, out=out, on_progress=progress, **flags)
        progress.say(*report.audit_lines(result.summary, out))


@click.command(epilog="\b\nExample:\n  pacpair predict results applicants.csv > scores.csv")
@click.argument("model", metavar="DIR", type=FILE)
@click.argument("file", type=FILE)
@bom_option
@file_options
@refusing
def predict(model: Path, file: Path, **flags: Any) -> None:
    """Score the rows of FILE with the model saved in DIR.

    Columns are matched by name, and no label is needed. Standard output gets CSV in FILE's order,
    with a score: higher ranks first. For two options or items, the score is the log-odds that
    the first wins, and chance_of_first is that as a probability.
    """
    from pacpair._apps._output import as_bytes, as_csv  # it imports pandas

    result = workflows.predict(model, file, **flags)
    for note in result.notes:
        click.echo(tables.printable(note), err=True)
    text = as_csv(result.scores, bom=flags["bom"])
    if sys.stdout.isatty():  # a file or a pipe gets the names as they are, to be joined on
        text = "\n".join(map(tables.printable, text.split("\n")))
    # Bytes are UTF-8 whatever the stream's encoding is, but a StringIO takes only text.
    click.echo(as_bytes(text) if hasattr(sys.stdout, "buffer") else text, nl=False)


_CERTIFY_EXAMPLES = """\b
Examples:
  pacpair certify scores.csv --label repaid --score model
  pacpair certify scores.csv --label repaid --score old --score new
  pacpair certify run.tsv --label relevance --score bm25 --group query --json
  pacpair certify intents.csv --label intent --categorical intent --score old --score new
  pacpair certify answers.csv --score old_correct --score new_correct --cluster passage
"""


@click.command(cls=TableCommand, epilog=_CERTIFY_EXAMPLES)
@files_argument
@click.option(
    "--label",
    metavar="COL",
    help="The true labels; higher is better. Without it, each score is a row's result from 0 to 1.",
)
@click.option(
    "--score",
    metavar="COL",
    required=True,
    multiple=True,
    help="A model's scores; higher ranks first. Give it twice to compare two models.",
)
@click.option(
    "--group",
    metavar="COL",
    help="A query, within which rows are compared. By default qid or query_id; '' for none.",
)
@cluster_option
@click.option(
    "--categorical",
    metavar="COL",
    multiple=True,
    help="The label again, to say that the scores are predicted classes, and compare accuracy.",
)
@click.option(
    "--order",
    metavar="LOW,...,HIGH",
    callback=read_order,
    help="The label's values, in order. Two values say that there can be no third.",
)
@click.option(
    "--best",
    type=click.Choice(["lowest", "highest"]),
    help="The better end of the label or, without one, of the results. By default the highest, "
    "except for places.",
)
@click.option(
    "--skip", metavar="VALUE", multiple=True, help="A value that is no label; repeatable."
)
@click.option(
    "--delta",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    help="The chance that the claim is false.",
)
@click.option("--two-sided", is_flag=True, help="Bound one model's error from below too.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not sentences.")
@file_options
@refusing
def certify(files: tuple[Path, ...], as_json: bool, **flags: Any) -> None:
    """Bound any model's error on new data, or compare two models.

    FILE holds the labels and scores of rows on which no model was trained or chosen. The error is
    the share of pairs in the wrong order, which for two labels is 1 - AUC, or the share of wrong
    classes. Without a label, it bounds the mean of any result from 0 to 1.
    """

    def tell(kind: str, text: str) -> None:
        click.echo(tables.printable(f"Warning: {text}" if kind == "warning" else text), err=True)

    result = workflows.certify(files, on_progress=tell, **flags)
    click.echo(json.dumps(result.summary, indent=2) if as_json else str(result))


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    required=True,
    help="The folder for the figures and tables.",
)
@click.option(
    "--trials",
    type=click.IntRange(2, 10_000),
    default=50,
    help="Trials behind each point of Figure 3.",
)
@seed_option
@refusing
@keeping_compiled_code()
def reproduce(out: Path, trials: int, seed: int) -> None:
    """Run the paper's experiments and draw its three figures."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.BadParameter(f"{out}: {error.strerror}", param_hint="--out") from error
    _use_every_core()
    workflows.reproduce(
        out=out, trials=trials, seed=seed, on_progress=lambda _, line: click.echo(line, err=True)
    )


def _use_every_core() -> None:
    """Give JAX one CPU device per core, unless it has started or the user chose a number."""
    import jax
    import joblib

    if jax.config.jax_num_cpu_devices < 1:  # pyright: ignore[reportAttributeAccessIssue]
        with contextlib.suppress(RuntimeError):  # raised once JAX is running
            jax.config.update("jax_num_cpu_devices", joblib.cpu_count())
