"""all-MiniLM-L6-v2 in Equinox: a BERT of six layers, without dropout, and the mean of its tokens.

Run as a module, this checks it against sentence-transformers.
"""

from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Int32

from pacpair import models

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LAYERS, HEADS = 6, 12

Weights = Mapping[str, np.ndarray]  # by their names in the safetensors file
States = Float[Array, "tokens width"]


class Tokens(NamedTuple):
    """One text, or with a leading axis many. The mask is False on padding."""

    ids: Int[np.ndarray | Array, "*texts tokens"]
    mask: Bool[np.ndarray | Array, "*texts tokens"]


class Affine(eqx.Module):
    weight: Float[Array, "outputs ..."]
    bias: Float[Array, " outputs"]

    def __init__(self, weights: Weights, name: str) -> None:
        self.weight = jnp.asarray(weights[f"{name}.weight"])
        self.bias = jnp.asarray(weights[f"{name}.bias"])


class Linear(Affine):
    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return x @ self.weight.T + self.bias[None]


class LayerNorm(Affine):
    def __call__(self, x: States) -> States:
        normal = jax.nn.standardize(x, epsilon=1e-12)
        return normal * self.weight[None] + self.bias[None]


class Layer(eqx.Module):
    query_key_value: list[Linear]
    mix: Linear
    attention_norm: LayerNorm
    up: Linear
    down: Linear
    output_norm: LayerNorm

    def __init__(self, weights: Weights, name: str) -> None:
        self.query_key_value = [
            Linear(weights, f"{name}.attention.self.{part}") for part in ("query", "key", "value")
        ]
        self.mix = Linear(weights, f"{name}.attention.output.dense")
        self.attention_norm = LayerNorm(weights, f"{name}.attention.output.LayerNorm")
        self.up = Linear(weights, f"{name}.intermediate.dense")
        self.down = Linear(weights, f"{name}.output.dense")
        self.output_norm = LayerNorm(weights, f"{name}.output.LayerNorm")

    def __call__(self, x: States, mask: Bool[Array, " tokens"]) -> States:
        heads = [part(x).reshape(len(x), HEADS, -1) for part in self.query_key_value]
        attended = jax.nn.dot_product_attention(*heads, mask=mask[None, None, :])
        x = self.attention_norm(x + self.mix(attended.reshape(x.shape)))
        return self.output_norm(x + self.down(jax.nn.gelu(self.up(x), approximate=False)))


class MiniLM(eqx.Module):
    """From one text's tokens to its unit vector.

    The word vectors, half of all the weights, are frozen by keeping their bits as integers. So they
    get no gradient, and unlike arrays behind `stop_gradient` no moments in the optimiser.
    """

    word_bits: Int32[Array, "words width"]
    positions: Float[Array, "places width"]
    segment: Float[Array, "1 width"]
    norm: LayerNorm
    layers: list[Layer]

    def __init__(self, weights: Weights, layers: int = LAYERS) -> None:
        self.word_bits = jnp.asarray(weights["embeddings.word_embeddings.weight"].view(np.int32))
        self.positions = jnp.asarray(weights["embeddings.position_embeddings.weight"])
        self.segment = jnp.asarray(weights["embeddings.token_type_embeddings.weight"][:1])
        self.norm = LayerNorm(weights, "embeddings.LayerNorm")
        self.layers = [Layer(weights, f"encoder.layer.{number}") for number in range(layers)]

    def __call__(self, text: Tokens) -> Float[Array, " width"]:
        words = self.word_bits[text.ids].view(jnp.float32)
        x = self.norm(words + self.positions[: len(words)] + self.segment)
        for layer in self.layers:
            x = layer(x, text.mask)
        mean = x.mean(axis=0, where=text.mask[:, None])
        return mean / jnp.linalg.norm(mean)


def load() -> MiniLM:
    """The pretrained encoder, from Hugging Face's hub or its cache."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return MiniLM(load_file(hf_hub_download(NAME, "model.safetensors")))


def tokenize(texts: list[str], length: int) -> Tokens:
    """Each text, cut or padded to `length` tokens, of which two mark its ends."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length)
    encoded = tokenizer.encode_batch(texts)
    return Tokens(
        np.array([each.ids for each in encoded], np.int32),
        np.array([each.attention_mask for each in encoded], bool),
    )


def largest_difference(encoder: MiniLM, texts: list[str], length: int) -> float:
    """Over all coordinates, from the vectors that sentence-transformers makes of the raw texts."""
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(NAME)
    reference.max_seq_length = length
    ours = models.embed(encoder, tokenize(texts, length))
    return float(np.abs(ours - reference.encode(texts)).max())


if __name__ == "__main__":
    samples = ["", "Where is my card?", "Naïve café, £5 東京 🙂", "A text that is cut short. " * 20]
    print(f"The largest difference is {largest_difference(load(), samples, 64):.1e}")
