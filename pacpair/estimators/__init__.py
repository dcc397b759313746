"""scikit-learn estimators: rankers, preference models, leaderboards and metrics."""

import lazy_loader

# Names load on first use, so that a saved model can use the NumPy parts without importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
