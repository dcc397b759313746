"""NumPy archives without pickle, each written whole or not at all, and read only if it is whole."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import ArrayLike

_MOST_COUNTED = 0xFFFF  # the count of members in a zip file's last record stops here


class DamagedArchive(ValueError):
    """The file could be read, but it is not an archive as one was written."""


@contextmanager
def one_writer(lock: Path, refusal: str) -> Iterator[None]:
    """Hold the file `lock`, or raise `refusal` if another writer does. A kill frees it."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise ValueError(refusal) from None
    with held:
        yield


def read_archive(path: Path, advice: str) -> dict[str, np.ndarray]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path} ({error}); {advice}") from error
    try:
        return _unpack(content)
    except MemoryError:
        raise
    except Exception as error:  # a flipped bit can ask for any cipher, compression or offset
        raise DamagedArchive(f"cannot read {path} ({error}); {advice}") from error


def _unpack(content: bytes) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # No checksum covers the directory, where one wrong length hides the members after it.
        names, count = archive.namelist(), int.from_bytes(content[-12:-10], "little")
        if min(len(set(names)), _MOST_COUNTED) != count:
            raise ValueError(f"it lists {len(set(names))} of its {count} arrays")
        # `np.load` reads only as far as an array's header says, which can skip the checksum.
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
            for name in names
        }


def write_archive(path: Path, arrays: Mapping[str, ArrayLike]) -> None:
    """Write the whole file or, if killed, none of it."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        np.savez(file, **arrays)  # pyright: ignore[reportArgumentType]
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
