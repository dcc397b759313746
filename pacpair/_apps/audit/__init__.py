"""Suspicion from any scores, and the models that supply scores where the user has none.

Users reach it through `pacpair.workflows.audit`. It needs no JAX.
"""

import lazy_loader

# Names load on first use, so that reading a table imports no model.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
