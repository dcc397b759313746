"""The `pacpair` command. Commands import JAX only when they run, so that `--help` is instant."""

import click

from pacpair.cli._reproduce import reproduce


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="pacpair")
def main() -> None:
    """Pairwise learning that learns which pairs to trust."""


main.add_command(reproduce)
