"""The noisy-label protocol on MNIST: against plain optax loops, and beside a smaller data set."""

from collections.abc import Callable
from functools import partial

import click

from benchmarks.timing import Row, race, table

WITH_TABLE, WITHOUT_TABLE = 1020, 1030  # items, on either side of 2^20 pairs


def with_pacpair(sampler: str, batches: str, items: int | None = None) -> Callable[[], None]:
    import jax
    import optax

    from benchmarks.optax_loops import TEMPERATURE
    from experiments import embedding_task as task
    from pacpair import losses, pairs, sampling, train

    data, key = task.split(*task.load("mnist"), 0.2, 0), jax.random.key(0)
    source = pairs.same_class(data.x[:items], data.labels[:items], balanced=True)
    network = task.Network(key, data.x.shape[1])
    settings = {
        "drawn pairs": {"batch_size": task.BATCH // 2},
        "all pairs": {"batch_items": task.BATCH},
        "SupCon": {"batch_items": task.BATCH, "loss": losses.SupCon(TEMPERATURE)},
    }[batches] | {
        "sampler": getattr(sampling, sampler)(),
        "optimizer": optax.adam(1e-3),
        "epochs": task.EPOCHS,
        "steps": task.STEPS,
    }
    return lambda: train(key, network, source, **settings).raise_if_failed()


def with_optax(batches: str) -> Callable[[], None]:
    import equinox as eqx
    import jax
    import optax

    from benchmarks.optax_loops import all_pairs_epoch, supcon_epoch
    from experiments import embedding_task as task

    data, key = task.split(*task.load("mnist"), 0.2, 0), jax.random.key(0)
    network, optimizer = task.Network(key, data.x.shape[1]), optax.adam(1e-3)
    start = network, optimizer.init(eqx.filter(network, eqx.is_array))
    is_supcon = batches == "SupCon"
    epoch = supcon_epoch(optimizer, data.labels) if is_supcon else all_pairs_epoch(optimizer)
    keys = list(jax.random.split(key, task.EPOCHS))
    x, labels = jax.device_put((data.x, data.labels))

    def run() -> None:
        state = start
        for key in keys:
            state = epoch(*state, x, labels, key)
        jax.block_until_ready(state)

    return run


def against_optax(batches: str, work: str, rounds: int = 11) -> list[Row]:
    contenders = {name: partial(with_pacpair, name, batches) for name in ("ItemGibbs", "Uniform")}
    timings = race(contenders | {"optax": partial(with_optax, batches)}, rounds=rounds)
    items, uniform, plain = timings.values()
    peer = "an optax loop, each epoch jitted"
    return [
        Row(f"{work}, `ItemGibbs`", items, peer, plain),
        Row("The same, `Uniform`", uniform, peer, plain),
    ]


def against_larger(sampler: str, batches: str, rounds: int = 5) -> Row:
    sizes = (WITH_TABLE, WITHOUT_TABLE)
    contenders = {f"{sampler}, {n}": partial(with_pacpair, sampler, batches, n) for n in sizes}
    small, large = race(contenders, rounds=rounds).values()
    work = f"The network on {WITH_TABLE} items, `{sampler}`, {batches}"
    return Row(work, small, f"{WITHOUT_TABLE} items", large)


def measure() -> list[Row]:
    return [
        *against_optax("all pairs", "30 epochs of a network on MNIST"),
        *against_optax("SupCon", "The network with `SupCon`"),
        against_larger("Uniform", "all pairs"),
        against_larger("ItemGibbs", "all pairs"),
        against_larger("Gibbs", "drawn pairs"),
    ]


@click.command(help=__doc__)
def main() -> None:
    rows = measure()
    # Imported late, since every contender's process starts by importing this module.
    from experiments.pages import publish

    publish("speed", "networks", table(rows))


if __name__ == "__main__":
    main()
