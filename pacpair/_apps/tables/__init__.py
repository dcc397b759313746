"""Users' files as tables, and what their columns mean."""

import lazy_loader

# Names load on first use, so that a command imports only the readers that it uses.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
