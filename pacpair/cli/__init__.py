"""The `pacpair` command. Commands import JAX only when they run, so that `--help` is instant."""

import atexit
import gc

import click

from pacpair.cli._commands import audit, certify, fit, predict, rate, reproduce


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="pacpair")
def main() -> None:
    """Pairwise learning that learns which pairs to trust."""
    atexit.register(gc.freeze)  # collecting the libraries' objects would only delay the exit


for command in (audit, certify, fit, predict, rate, reproduce):
    main.add_command(command)
