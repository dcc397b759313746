"""Saved models, in a documented format without pickle. Opening one does not import JAX."""

from pacpair.io._saved import SavedModel, load_model
from pacpair.io._saving import save_model

__all__ = ["SavedModel", "load_model", "save_model"]
