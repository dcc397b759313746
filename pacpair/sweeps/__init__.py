"""Thousands of runs in one call, on every device.

A sweep's directory holds NumPy archives without pickle:

- `sweep.npz`: `version` (1), `fingerprint`, `stamped`, and `axes/NAME` for each hyperparameter and
  then `seed`.
- `chunk-N.npz`: `runs`, the positions in the flattened grid; `results/NAME`, with a row for each;
  and the sweep's `fingerprint`.

Release 0.1.0 wrote no `stamped` and no fingerprint in its chunks, so a chunk from another of its
sweeps may go unnoticed. A damaged chunk is renamed, and computed again. If the function takes
values from a Python callback, resuming computes the saved runs again to check them.
"""

from pacpair.sweeps._result import Sweep
from pacpair.sweeps._run import sweep as sweep

__all__ = ["Sweep"]
