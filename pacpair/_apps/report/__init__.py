"""The workflows' reports, and the look of all figures. Nothing here is public."""

import lazy_loader

# Names load on first use, so that a figure can take the style without the readers of tables.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
