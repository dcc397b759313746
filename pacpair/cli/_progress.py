"""A command's output while it works."""

import sys
import threading
from typing import Self

import click
from tqdm import tqdm

from pacpair._apps.tables import printable


class Progress:
    """A workflow's `on_progress`. On a terminal, a line shows its stage and the time so far."""

    def __enter__(self) -> Self:
        self._line = tqdm(bar_format="[{elapsed}] {desc}", disable=None, leave=False)
        self._is_over = threading.Event()
        self._clock = threading.Thread(target=self._tick, daemon=True)
        self._clock.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._clock.join()
        self._line.close()

    def __call__(self, kind: str, text: str) -> None:
        if kind == "stage":
            self._line.set_description_str(printable(text))
        elif kind == "warning":
            self.say(f"Warning: {text}", err=True)
        else:
            self.say(text)

    def say(self, *lines: str, err: bool = False) -> None:
        encoding = sys.stdout.encoding  # on Windows, a pipe's may lack some of the names
        text = "\n".join(map(printable, lines)).encode(encoding, "backslashreplace")
        with self._line.external_write_mode():
            click.echo(text.decode(encoding), err=err)

    def _tick(self) -> None:
        while not self._is_over.wait(0.5):
            self._line.refresh()
