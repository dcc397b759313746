"""Models: each embeds one item when called, and a margin compares the embeddings.

Any Equinox or Flax NNX module that maps an item to one number is a scorer, with margin
f(x_i) - f(x_j). A module with a method `compare(a, b)` defines its own margin from two embeddings.

A parameter `train`, `training`, `inference` or `deterministic` is set to match the mode, and a Flax
model that keeps a leading batch axis is given one. With `average`, `train` measures BatchNorm's
statistics again. A `loss(w, v, example)` of your own gets a `key` if it has that parameter, but
cannot serve BatchNorm or `batch_items`. The online learner has no dropout or BatchNorm.
"""

from pacpair._core.types import Model as Model
from pacpair._core.types import Scalar as Scalar
from pacpair.models._calling import call as call
from pacpair.models._calling import what_is_lacking as what_is_lacking
from pacpair.models._frozen import require_untied as require_untied
from pacpair.models._functional import Functional
from pacpair.models._margin import WithCovariates, margin
from pacpair.models._margin import compare as compare
from pacpair.models._margin import margin_grid as margin_grid
from pacpair.models._margin import margins_against as margins_against
from pacpair.models._margin import similarity_of as similarity_of
from pacpair.models._nnx import has_random_layers as has_random_layers
from pacpair.models._nnx import require_unchanged as require_unchanged
from pacpair.models._nnx import working_copy as working_copy
from pacpair.models._scorers import Linear, Ratings, mlp
from pacpair.models._similarities import Bilinear, Cosine, KernelSum, Metric, mahalanobis
from pacpair.models._state import Stateful, embed
from pacpair.models._state import Statistics as Statistics
from pacpair.models._state import carries_statistics as carries_statistics
from pacpair.models._state import embed_batch as embed_batch
from pacpair.models._state import for_inference as for_inference
from pacpair.models._state import needs_batches as needs_batches
from pacpair.models._state import normalises_by_batch as normalises_by_batch
from pacpair.models._state import statistics as statistics
from pacpair.models._state import with_statistics as with_statistics

__all__ = [
    "Bilinear",
    "Cosine",
    "Functional",
    "KernelSum",
    "Linear",
    "Metric",
    "Ratings",
    "Stateful",
    "WithCovariates",
    "embed",
    "mahalanobis",
    "margin",
    "mlp",
]
