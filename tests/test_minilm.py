"""The fine-tuning study's encoder, on small random weights."""

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

from experiments import minilm
from pacpair import models, pairs, train

WORDS, PLACES, WIDTH, INNER = 50, 8, 24, 16
IDS = np.random.default_rng(0).integers(WORDS, size=(6, PLACES))
TEXTS = minilm.Tokens(IDS, np.arange(PLACES)[None] < np.arange(3, 9)[:, None])


@pytest.fixture(scope="module")
def weights():
    layer = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")} | {
        "attention.output.dense": (WIDTH, WIDTH),
        "attention.output.LayerNorm": (WIDTH,),
        "intermediate.dense": (INNER, WIDTH),
        "output.dense": (WIDTH, INNER),
        "output.LayerNorm": (WIDTH,),
    }
    affine = {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    affine["embeddings.LayerNorm"] = (WIDTH,)
    tables = {"word": WORDS, "position": PLACES, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    for name, shape in affine.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def test_padding_changes_no_vector(weights):
    encoder = minilm.MiniLM(weights, layers=1)
    padded = models.embed(encoder, TEXTS)
    cut = models.embed(encoder, minilm.Tokens(TEXTS.ids[:, :3], TEXTS.mask[:, :3]))
    np.testing.assert_allclose(cut[0], padded[0], atol=1e-5)
    assert np.abs(cut[1] - padded[1]).max() > 1e-3  # this text lost a real token


def test_training_moves_the_layers_but_keeps_the_words_and_no_moments_for_them(weights):
    model = models.Metric(minilm.MiniLM(weights, layers=1))
    source = pairs.same_class(TEXTS, np.arange(6) % 2)
    adam, shapes = optax.adam(0.01), set()

    def init(parameters):
        shapes.update(each.shape for each in jax.tree.leaves(parameters))
        return adam.init(parameters)

    optimizer = optax.GradientTransformation(init, adam.update)
    tuned = train(jax.random.key(0), model, source, optimizer=optimizer, epochs=1, steps=2).model
    assert (PLACES, WIDTH) in shapes
    assert (WORDS, WIDTH) not in shapes
    assert np.array_equal(tuned.embedding.word_bits, model.embedding.word_bits)
    assert not eqx.tree_equal(tuned.embedding.layers, model.embedding.layers)


def test_the_vectors_are_those_of_transformers_bert(weights):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=minilm.HEADS,
        intermediate_size=INNER,
        max_position_embeddings=PLACES,
    )
    bert = transformers.BertModel(config, add_pooling_layer=False).eval()
    bert.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
    ids, mask = map(torch.tensor, TEXTS)
    sums = (bert(ids, attention_mask=mask).last_hidden_state * mask[..., None]).sum(1)
    expected = torch.nn.functional.normalize(sums).detach()
    found = models.embed(minilm.MiniLM(weights, layers=1), TEXTS)
    np.testing.assert_allclose(found, expected, atol=1e-5)
