"""Replacing several files of a folder in one step, one writer at a time.

No file system renames two files at once, so the names pass through one symbolic link:

1. The old files and the new are gathered in `old/` and `new/` of a hidden folder.
2. Each name becomes a link through `current`, which points at `old/`. Nothing looks different.
3. `current` is pointed at `new/`. This one rename changes every file.
4. Each link is replaced by the file that it shows.

Wherever the process dies, the folder shows one whole set, and the next writer does step 4.
"""

import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

Content = bytes | Path | None  # a path is a file to duplicate, and None removes the name

_SCRATCH = ".pacpair-writing"
_ANY_SCRATCH = re.compile(r"\.pacpair-(writing|[a-z0-9_]{8})")  # release 0.1.0 drew a random name
_PARTS = {"old", "new", "current", "link"}
_PATIENCE = 60  # seconds; a turn lasts only while finished results are written


@contextlib.contextmanager
def take_turn(folder: Path) -> Iterator[Path]:
    """Wait for other writers, tidy up after killed ones, and give an empty hidden folder."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / _SCRATCH
    with _lock(folder) as is_locked:
        # Without a lock, the hidden folder stands for one, and only time shows that it is dead.
        if is_locked or not _wait_for(scratch.mkdir, FileExistsError):
            for left in filter(_is_scratch, list(folder.iterdir())):
                _settle(left)
            scratch.mkdir()
        try:
            yield scratch
        finally:
            _settle(scratch)


def swap(scratch: Path, files: Mapping[str, Content]) -> None:
    """Change these files of the folder that holds `scratch`: all of them, or none."""
    folder, old, new = scratch.parent, scratch / "old", scratch / "new"
    _gather(new, files)
    _gather(old, {name: folder / name for name in files if (folder / name).exists()})
    if len(files) > 1 and _can_link(scratch):
        for name in files:
            _point(scratch, folder / name, Path(scratch.name, "current", name))
        _point(scratch, scratch / "current", Path("new"))
        _replace_links(scratch)
        return
    moved = []
    try:
        for name in files:
            _move(new / name, folder / name)
            moved.append(name)
    except BaseException:  # an interrupt, or a file that a spreadsheet has locked
        for name in moved:
            _move(old / name, folder / name)
        raise


def _gather(place: Path, files: Mapping[str, Content]) -> None:
    place.mkdir()
    for name, content in files.items():
        if isinstance(content, Path):
            try:
                (place / name).hardlink_to(content.resolve())
            except OSError:
                shutil.copy2(content, place / name)
        elif content is not None:
            with (place / name).open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())


def _can_link(scratch: Path) -> bool:
    """Make `current`, if the file system has links. Windows cannot rename one over another."""
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            (scratch / "current").symlink_to("old")
    return (scratch / "current").is_dir()


def _point(scratch: Path, link: Path, target: Path) -> None:
    (scratch / "link").symlink_to(target)
    (scratch / "link").replace(link)


def _replace_links(scratch: Path) -> None:
    current = scratch / "current"
    for path in list(scratch.parent.iterdir()) if current.is_symlink() else ():
        if path.is_symlink() and scratch.parent / path.readlink() == current / path.name:
            _move(current / path.name, path)


def _settle(scratch: Path) -> None:
    """Make the set that the folder shows its own, be that the old or the new."""
    _replace_links(scratch)
    shutil.rmtree(scratch)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        source.replace(target)
    else:
        target.unlink(missing_ok=True)


def _is_scratch(path: Path) -> bool:
    """A user's file or folder may have such a name too."""
    if not _ANY_SCRATCH.fullmatch(path.name) or path.is_symlink() or not path.is_dir():
        return False
    return os.access(path, os.R_OK | os.W_OK) and all(
        part.name in _PARTS and (part.is_dir() or part.is_symlink()) for part in path.iterdir()
    )


@contextlib.contextmanager
def _lock(folder: Path) -> Iterator[bool]:
    """Whether the folder could be locked. The system lets go when a process dies."""
    with contextlib.ExitStack() as stack:
        try:
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            mode = fcntl.LOCK_EX | fcntl.LOCK_NB
            is_locked = _wait_for(lambda: fcntl.flock(descriptor, mode), BlockingIOError)
        except (ImportError, OSError):  # Windows, and some network drives
            is_locked = False
        else:
            if not is_locked:
                raise TimeoutError(f"another program has kept {folder} locked for {_PATIENCE} s")
        yield is_locked


def _wait_for(attempt: Callable[[], object], busy: type[OSError]) -> bool:
    deadline = time.monotonic() + _PATIENCE
    while True:
        with contextlib.suppress(busy):
            attempt()
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
