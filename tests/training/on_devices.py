"""Runs that tests share among four CPU devices: `python -m ... FOLDER CASES [PORT PROCESS]`."""

import pickle
import re
import sys

import equinox as eqx
import jax
import numpy as np

from pacpair import losses, models, pairs, sampling, train
from pacpair.adversary import InputAscent

ITEMS, WIDTH = 52, 11
X = np.random.default_rng(0).normal(size=(ITEMS, 5)).astype(np.float32)
LABELS = (X[:, 0] > 0) + 2 * (X[:, 1] > 0)


def normalised(key):
    first, second = jax.random.split(key)
    layers = [
        eqx.nn.Linear(5, WIDTH, key=first),
        eqx.nn.BatchNorm(WIDTH, "batch", mode="batch"),
        eqx.nn.Dropout(0.2),
        eqx.nn.Linear(WIDTH, 3, key=second),
    ]
    return models.Stateful(*eqx.nn.make_with_state(eqx.nn.Sequential)(layers))


def fit(case, **options):
    """Plain SGD, since Adam would hide a gradient that was summed in place of averaged."""
    key, classes = jax.random.key(0), pairs.same_class(X, LABELS)
    network = models.mlp(key, 5, width=WIDTH, outputs=3)
    model, source, settings = {
        "anchors": lambda: (
            models.Cosine(normalised(key)),
            classes,
            {"batch_items": 24, "loss": losses.SupCon(), "sampler": sampling.ItemGibbs(warmup=0)},
        ),
        "pairs": lambda: (
            models.Metric(network),
            classes,
            {"batch_size": 24, "sampler": sampling.Gibbs(method="weighted"), "average": 0.5},
        ),
        "uneven": lambda: (
            models.Metric(network),
            pairs.same_class(pairs.on_host(X[:51]), LABELS[:51]),
            {"batch_items": 10, "adversary": InputAscent(0.1)},
        ),
        "matched": lambda: (
            models.Cosine(network),
            pairs.matched(X, X + 0.1),
            {"batch_items": 16, "loss": losses.InfoNCE()},
        ),
    }[case]()

    def evaluate(model):
        return {"first": models.embed(model, X[:8])[0, 0]}

    settings |= {"epochs": 2, "steps": 3, "step_size": 0.1, "keep_best": "first"}
    return train(key, model, source, evaluate=evaluate, **settings, **options)


def numbers(run):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(eqx.filter(run, eqx.is_array))]


def rows_of_products(case):
    """How many items each of the first layer's products takes on one device."""
    program = eqx.filter_jit(lambda: fit(case, devices=jax.devices())).lower().compile()
    shapes = re.findall(r"f32\[(\d+),(\d+)\]\S* dot\(", program.compiled.as_text())
    return {int(a) * int(b) // WIDTH for a, b in shapes if str(WIDTH) in (a, b)} - {3, 5}


def join_processes(port, process):
    from jax._src.lib import _jax

    # gloo would otherwise listen on the address of the host's name.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = lambda **given: gloo(**given, hostname="127.0.0.1")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(process), coordinator_bind_address=address, initialization_timeout=60
    )


if __name__ == "__main__":
    folder, cases, *group = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if group else 4)
    jax.config.update("jax_disable_most_optimizations", True)
    if group:
        join_processes(*group)
    found, process = {"devices": jax.device_count()}, jax.process_index()
    for case in cases.split(","):
        found[case] = numbers(fit(case, devices=jax.devices()))
    if group:
        path = f"{folder}/{process}.npz"
        found["resumed"] = [
            numbers(fit(case, devices=jax.devices(), checkpoint=path)) for _ in "ab"
        ]
    else:
        found["rows"] = rows_of_products(case)
    with open(f"{folder}/{process}.pickle", "wb") as file:
        pickle.dump(found, file)
