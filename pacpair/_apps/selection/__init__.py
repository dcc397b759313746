"""How the estimators choose their settings: folds, one `select`, and their tuned defaults."""

import lazy_loader

# Names load on first use, so that a saved model can read the defaults without importing JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
