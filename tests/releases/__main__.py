"""Pin what this version offers and saves: `python -m tests.releases`, on the oldest dependencies.

A release's files are written once and never edited.
"""

import shutil
from importlib.metadata import version
from pathlib import Path

from tests import test_pickles
from tests.releases import test_formats, test_outputs

if __name__ == "__main__":
    here = Path(__file__).parent
    (folder := here / version("pacpair")).mkdir()
    shutil.copy(here.parent / "public_names.txt", folder / "names.txt")
    test_outputs.record(folder)
    test_formats.record(folder)
    test_pickles.record()
    for lock in folder.rglob("*.lock"):
        lock.unlink()
