"""What the commands say: their summaries, and the sentences and pages that are made from those."""

import lazy_loader

# Names load on first use, so that only a command that draws waits for Matplotlib.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
