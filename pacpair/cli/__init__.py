"""The `pacpair` command. Commands import JAX only when they run, so that `--help` is instant."""

import atexit
import gc

import click

from pacpair.cli._commands import audit, certify, fit, predict, rate, reproduce


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="pacpair")
def main() -> None:
    """Pairwise learning that learns which pairs to trust."""
    # Imports and tracing make millions of objects that live to the end. Visiting them all again
    # and again would take a fifth of a command's time, and once more would delay its exit.
    gc.set_threshold(10_000, 10, 100)
    atexit.register(gc.freeze)


for command in (audit, certify, fit, predict, rate, reproduce):
    main.add_command(command)
