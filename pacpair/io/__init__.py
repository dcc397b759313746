"""Saved models, in a documented format without pickle. Opening one does not import JAX."""

from pacpair.io._saved import SavedModel, load_model, save_model
from pacpair.io._saved import parse_model as parse_model
from pacpair.io._saved import ratings_json as ratings_json
from pacpair.io._saved import score_table as score_table
from pacpair.io._saved import scorer_json as scorer_json

__all__ = ["SavedModel", "load_model", "save_model"]
