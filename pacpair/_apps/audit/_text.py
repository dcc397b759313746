"""Numbers from texts: their words, their style, and a sentence encoder's vectors."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils import gen_batches

Counts = Any  # a CSR matrix, with a row for each text and a column for each word's hash
Vectors = Float[np.ndarray, "texts features"]

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han count by the character
_WORD = rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]"
_MARKS = ("\n", "\n\n", ". ", ",", "!", "?", ":", '"', "(", "```", "**", "\n-", "http")
_BATCH = 2048  # texts


def count_words(texts: Sequence[str], *, longest: int = 1) -> Counts:
    """Of each run of up to `longest` words."""
    settings: Any = {"alternate_sign": False, "norm": None, "dtype": np.float32}
    counter = HashingVectorizer(token_pattern=_WORD, ngram_range=(1, longest), **settings)
    batches = gen_batches(len(texts), _BATCH)
    return sparse.vstack([counter.transform(texts[batch]) for batch in batches], "csr")


def tf_idf(counts: Counts, known: Int[np.ndarray, " some"]) -> Counts:
    """Rows of unit length, over the words of two or more `known` texts. It overwrites `counts`."""
    texts = sum(
        counts[known[batch]].getnnz(axis=0) for batch in gen_batches(len(known), 8 * _BATCH)
    )
    np.log(counts.data, out=counts.data)
    counts.data += 1
    counts.data *= (1 + np.log(len(known) / np.maximum(texts, 1))).astype(np.float32)[
        counts.indices
    ]
    normalize(counts, copy=False)
    return counts[:, texts > 1]


def styles(
    texts: Sequence[str], words: Counts, prompts: Counts, prompt_of: Int[np.ndarray, " texts"]
) -> Vectors:
    """Length, layout, punctuation, repetition, overlap with the prompt, and emptiness."""
    lengths = np.array([*map(len, texts)])
    total, distinct = np.ravel(words.sum(axis=1)), np.diff(words.indptr)
    batches = gen_batches(len(texts), 8 * _BATCH)
    shared = np.hstack([words[b].multiply(prompts[prompt_of[b]]).getnnz(axis=1) for b in batches])
    marks = np.array([[text.count(mark) for mark in _MARKS] for text in texts])
    return np.column_stack(
        [
            np.log1p([lengths, total, distinct]).T,
            np.log1p(marks),
            np.sqrt(lengths),
            np.minimum(lengths / total.clip(1), 15),
            distinct / total.clip(1),
            shared / distinct.clip(1),
            shared / np.diff(prompts.indptr)[prompt_of].clip(1),
            lengths == 0,
            [text[:1].isupper() for text in texts],
            [text.endswith((".", "!", "?")) for text in texts],
        ]
    )


def sentence_encoder(name: str) -> Callable[[Sequence[str]], Vectors]:
    """A model of sentence-transformers, from the Hugging Face hub or from a folder."""
    try:
        library: Any = importlib.import_module("sentence_transformers")
    except ImportError:
        raise ValueError(
            "a sentence encoder needs the `text` extra: run pip install '.[text]' in the clone"
        ) from None
    try:
        model = library.SentenceTransformer(name)
    except Exception as error:  # the hub, the network and the files each fail in their own way
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"the encoder {name!r} cannot be loaded: {reason}") from None
    return lambda texts: model.encode(
        list(texts), normalize_embeddings=True, show_progress_bar=True
    )
