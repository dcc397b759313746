"""An epoch of fine-tuning all-MiniLM-L6-v2 through `train`, beside a PyTorch loop.

Both take 10 Adam steps of SupCon on 64 texts of 20 random tokens, without dropout, and with the
word vectors frozen. pacpair's epoch also estimates the risk for its history.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.timing import Row, race, show

STEPS, BATCH, TOKENS, CLASSES, TEXTS = 10, 64, 20, 30, 1200


def texts() -> tuple[np.ndarray, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30000, (TEXTS, TOKENS), np.int32)
    return ids, np.arange(TEXTS) % CLASSES


def with_pacpair() -> Callable[[], float]:
    import jax
    import optax

    from experiments import minilm
    from pacpair import losses, models, pairs
    from pacpair.training import Trainer

    ids, labels = texts()
    source = pairs.same_class(minilm.Tokens(ids, np.ones(ids.shape, bool)), labels)
    trainer = Trainer(
        loss=losses.SupCon(), optimizer=optax.adam(1e-4), epochs=1, steps=STEPS, batch_items=BATCH
    )
    state = trainer.init(jax.random.key(0), models.Cosine(minilm.load()), source)
    return lambda: float(jax.block_until_ready(trainer.step(state, source))[1].risk)


def with_pytorch() -> Callable[[], float]:
    import torch
    from pytorch_metric_learning.losses import SupConLoss
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").eval()
    model[0].auto_model.get_input_embeddings().requires_grad_(False)
    optimizer, criterion = torch.optim.Adam(model.parameters(), 1e-4), SupConLoss()
    ids, labels = (torch.tensor(each, dtype=torch.long) for each in texts())

    def epoch() -> float:
        for rows in torch.randint(TEXTS, (STEPS, BATCH)):
            optimizer.zero_grad()
            batch = {"input_ids": ids[rows], "attention_mask": torch.ones_like(ids[rows])}
            loss = criterion(model(batch)["sentence_embedding"], labels[rows])
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def measure() -> list[Row]:
    ours, peer = race({"pacpair": with_pacpair, "PyTorch": with_pytorch}, rounds=3).values()
    return [Row("An epoch of MiniLM, 10 steps of 64 texts", ours, "PyTorch", peer)]


if __name__ == "__main__":
    show(measure())
