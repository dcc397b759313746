"""Fine-tuning all-MiniLM-L6-v2 on wrong labels: pacpair beside sentence-transformers and cleanlab.

The task is Banking77's first 30 classes, with up to 40 training texts and 20 clean test texts of
each, cut to 20 tokens. 40% of the training texts have any other class. Every run takes 120 steps
of Adam at 1e-4 on 64 texts, with the word vectors frozen. The score is MAP@R by cosine.

The peer keeps the encoder's dropout, and learns by a loss of pytorch-metric-learning on four texts
of each of 16 classes. cleanlab judges the labels from the pretrained encoder's vectors.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import jax
import numpy as np
import optax
import pandas as pd

from experiments import minilm
from experiments.cells import best_in_bold, score, titled
from experiments.pages import publish
from experiments.wrong_labels import tasks
from experiments.wrong_labels.tasks import Labels, Vectors
from pacpair import losses, models, pairs, sampling, train

CLASSES, TEXTS_PER_CLASS, TOKENS, WRONG = 30, 40, 20, 0.4
EPOCHS, STEPS, BATCH, STEP_SIZE = 6, 20, 64, 1e-4
PEER_LOSS = "SupCon"
TOLERANCE = 1e-5  # between the two encoders' vectors, before any training


class Texts(NamedTuple):
    tokens: minilm.Tokens
    labels: Labels


def read(data: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training texts with their given labels, and the test texts with true ones."""
    rng = np.random.default_rng(seed)
    sizes = TEXTS_PER_CLASS, tasks.TEST_ITEMS_PER_INTENT
    parts = [part[part["label"] < CLASSES] for part in tasks.read_banking77(data)]
    training, test = (
        part.iloc[tasks.from_each_class(rng, part["label"].to_numpy(), size)]
        for part, size in zip(parts, sizes, strict=True)
    )
    given = tasks.any_other_class(rng, training["label"].to_numpy(), WRONG)
    return training.assign(label=given), test


def by_pacpair(
    encoder: minilm.MiniLM, training: Texts, test: Texts, epochs: int, steps: int, seed: int
) -> Vectors:
    run = train(
        jax.random.key(seed),
        models.Cosine(encoder),
        pairs.same_class(training.tokens, training.labels),
        loss=losses.InfoNCE(),
        sampler=sampling.LabelPosterior(),
        optimizer=optax.adam(STEP_SIZE),
        epochs=epochs,
        steps=steps,
        batch_items=BATCH,
    )
    run.raise_if_failed()
    return np.asarray(models.embed(run.model, test.tokens))


def by_sentence_transformers(training: Texts, test: Texts, steps: int, seed: int) -> Vectors:
    import torch
    from sentence_transformers import SentenceTransformer

    from experiments.wrong_labels import peers

    torch.manual_seed(seed)
    model = SentenceTransformer(minilm.NAME, device="cpu").train()
    model[0].auto_model.get_input_embeddings().requires_grad_(False)
    criterion = peers.Criterion(PEER_LOSS, CLASSES, 384)
    optimizer = torch.optim.Adam(model.parameters(), STEP_SIZE)

    def embed(tokens: minilm.Tokens, rows: np.ndarray | slice) -> torch.Tensor:
        ids, mask = (torch.tensor(each[rows], dtype=torch.long) for each in tokens)
        return model({"input_ids": ids, "attention_mask": mask})["sentence_embedding"]

    for rows in peers.batches(training.labels, BATCH, steps, seed).numpy():
        optimizer.zero_grad()
        criterion(embed(training.tokens, rows), torch.tensor(training.labels[rows])).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        return embed(test.tokens, slice(None)).numpy()


def embeddings(
    encoder: minilm.MiniLM, training: Texts, test: Texts, epochs: int, steps: int, seed: int
) -> Iterator[tuple[str, Vectors]]:
    """Each method's name, and its embeddings of the test texts."""
    from experiments.wrong_labels import peers

    x, x_test = (np.asarray(models.embed(encoder, part.tokens)) for part in (training, test))
    yield "The pretrained encoder", x_test
    yield (
        "pacpair: `InfoNCE` and `LabelPosterior`",
        by_pacpair(encoder, training, test, epochs, steps, seed),
    )

    x, x_test = tasks.standardise(x, x_test)
    is_kept = ~peers.label_issues(x, training.labels, seed)
    cleaned = jax.tree.map(lambda each: each[is_kept], training)
    chances = peers.logistic().fit(x[is_kept], cleaned.labels).predict_proba(x_test)
    yield "cleanlab, then logistic regression, with no fine-tuning", chances
    for start, texts in (("", training), ("cleanlab, then ", cleaned)):
        tuned = by_sentence_transformers(texts, test, epochs * steps, seed)
        yield f"{start}sentence-transformers with {PEER_LOSS}", tuned


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The public data's folder, which holds classes/.",
)
@click.option("--epochs", type=click.IntRange(1), default=EPOCHS)
@click.option("--steps", type=click.IntRange(1), default=STEPS, help="In each epoch.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(data: Path, epochs: int, steps: int, seed: int) -> None:
    tables, encoder = read(data, seed), minilm.load()
    difference = minilm.largest_difference(encoder, tables[1]["text"].tolist()[:BATCH], TOKENS)
    click.echo(f"The two encoders' vectors differ by at most {difference:.1e}", err=True)
    if not difference <= TOLERANCE:
        raise click.ClickException("experiments/minilm.py does not match sentence-transformers")
    training, test = (
        Texts(minilm.tokenize(table["text"].tolist(), TOKENS), table["label"].to_numpy())
        for table in tables
    )
    scores = {}
    for name, vectors in embeddings(encoder, training, test, epochs, steps, seed):
        scores[name] = tasks.map_at_r(vectors, test.labels)
        click.echo(f"{score(scores[name])} by {name}", err=True)
    table = best_in_bold(pd.DataFrame({"MAP@R": scores}), "column")
    publish("noisy-labels", "fine-tuning", titled(table, f"{WRONG:.0%} wrong"))


if __name__ == "__main__":
    main()
