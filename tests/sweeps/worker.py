"""A sweep that tests run in other processes: `worker.py DIRECTORY [kill | PORT PROCESS]`."""

import os
import signal
import sys

import jax
import numpy as np

from pacpair import models, pairs, sweep, train

GRID = {"step_size": np.geomspace(0.01, 1, 20), "sign": [-1.0, 1.0]}
SEEDS = 14  # 560 runs make three chunks on two devices, with slots to spare


def fit(key, step_size, sign):
    """Runs differ widely, so gradients mixed between devices would show."""
    source = pairs.listed(sign * np.array([[1.0], [0.0], [-2.0]]), [(0, 1), (1, 2)])
    run = train(key, models.Linear(1), source, step_size=step_size, epochs=2, steps=10)
    return {"w": run.model.weights[0], "risks": run.history.risk, "status": run.status}


def die_while_saving_the_second_chunk():
    sync, calls = os.fsync, iter(range(1, 99))
    os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 3 else sync(file)


if __name__ == "__main__":
    directory, *options = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)
    if options == ["kill"]:
        die_while_saving_the_second_chunk()
    else:
        from jax._src.lib import _jax

        # gloo would otherwise listen on the address of the host's name.
        gloo = _jax.make_gloo_tcp_collectives
        _jax.make_gloo_tcp_collectives = lambda **given: gloo(**given, hostname="127.0.0.1")
        address = f"127.0.0.1:{options[0]}"
        jax.distributed.initialize(
            address, 2, int(options[1]), coordinator_bind_address=address, initialization_timeout=60
        )
    results = sweep(fit, GRID, seeds=SEEDS, directory=directory, progress=False)
    np.save(f"{directory}-{jax.process_index()}-of-{jax.device_count()}.npy", results["w"])
