"""What every reader and writer knows about paths."""

import os

PathLike = str | os.PathLike[str]

MODEL_FILE = "model.json"
