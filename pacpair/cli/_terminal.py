"""What a command shows while it works, and the one line in which it fails."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Self

import click

from pacpair._apps import tables


class Progress:
    """A workflow's `on_progress`. On a terminal, a line shows its stage and the time so far."""

    def __enter__(self) -> Self:
        from tqdm import tqdm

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
            self._line.set_description_str(tables.printable(text))
        elif kind == "warning":
            self.say(f"Warning: {text}", err=True)
        else:
            self.say(text)

    def say(self, *lines: str, err: bool = False) -> None:
        # On Windows, a pipe's encoding may lack some of the names. A StringIO has none.
        encoding = sys.stdout.encoding or "utf-8"
        text = "\n".join(map(tables.printable, lines)).encode(encoding, "backslashreplace")
        with self._line.external_write_mode():
            click.echo(text.decode(encoding), err=err)

    def _tick(self) -> None:
        while not self._is_over.wait(0.5):
            self._line.refresh()


class _Refusal(click.ClickException):
    exit_code = 2


def refusing(command: Callable[..., None]) -> Callable[..., None]:
    """Make messages name flags, and fail in one line: with status 2 for bad input, or else 1."""

    @functools.wraps(command)
    def run(**flags: object) -> None:
        try:
            with tables.using_syntax(tables.Syntax(_as_flag, "pacpair {}".format)):
                command(**flags)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:
            file = error.filename2 or error.filename
            message = f"{file}: {error.strerror}" if file else str(error)
            raise _Refusal(tables.printable(message)) from None
        except ValueError as error:
            raise _Refusal(tables.printable(str(error))) from None
        except RuntimeError as error:
            raise click.ClickException(tables.printable(str(error))) from None

    return run


def _as_flag(keyword: str, value: object) -> str:
    flag = "--" + keyword.replace("_", "-")
    if value is None or value is True:
        return flag
    if value is False:
        return f"--no-{keyword}"
    if isinstance(value, tuple):
        return " ".join([flag, *value])
    return f"{flag} {tables.quoted(value) if isinstance(value, str) else value}"
