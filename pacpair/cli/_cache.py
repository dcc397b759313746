"""Compiled code, kept between commands in JAX's persistent cache.

JAX runs whatever it finds there, so the folder is private. It never replaces an entry that a full
disk or a kill has cut short, but only warns, so such a warning empties the cache.
"""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_DEFAULTS = {
    "JAX_COMPILATION_CACHE_MAX_SIZE": "100000000",  # bytes
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


@contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Point JAX at the cache, through the environment, so that only work that needs it imports it.

    A cache that the user chose for JAX is left as it is.
    """
    from pacpair.workflows._job import CACHE_TROUBLE

    is_wanted = os.environ.get("PACPAIR_NO_CACHE", "") in ("", "0") and _FOLDER not in os.environ
    if not is_wanted or (folder := _private_folder()) is None:
        yield
        return
    settings = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
    settings[_FOLDER] = str(folder)
    show = warnings.showwarning

    def show_or_empty(message: Warning | str, *details: Any) -> None:
        if re.match(CACHE_TROUBLE, str(message)):
            _empty(folder)
        else:
            show(message, *details)

    os.environ.update(settings)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", CACHE_TROUBLE)
            warnings.showwarning = show_or_empty
            yield
    finally:
        for name in settings:
            del os.environ[name]


def _private_folder() -> Path | None:
    """None if it cannot be made, or if others could write to it."""
    folder = platformdirs.user_cache_path("pacpair") / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if os.name != "posix":  # on Windows, a user's own folders are private
        return folder
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


def _empty(folder: Path) -> None:
    """The folder and JAX's hidden lock stay, since another command may be using them."""
    for path in folder.glob("[!.]*"):
        with suppress(OSError):
            path.unlink()
