"""Which of two replies is preferred: by what they say, and by how they fare in other pairs."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.utils import gen_batches

from pacpair._apps import defaults
from pacpair._apps.audit._link import Codes, Rows
from pacpair._apps.audit._verdict import Indices, Mask
from pacpair._apps.ratings import cross_entropy, solve
from pacpair._apps.selection import folds_by_unit

Texts = Shaped[np.ndarray, " rows"]  # of strings
Weights = Float[np.ndarray, " features"]
Counts = Any  # a CSR matrix, with a row for each text and a column for each word's hash
Vectors = Float[np.ndarray, "texts features"]

_MOST_FOR_PHRASES = 10**7  # characters, past which pairs of words cost more than they bring
_MOST_VALIDATED = 10_000  # pairs that choose the ridge
_MOST_KNOWN = 40_000  # pairs that one fold learns from
_REPLY_FOLDS = 10

# Texts as numbers.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han count by the character
_WORD = rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]"
_MARKS = ("\n", "\n\n", ". ", ",", "!", "?", ":", '"', "(", "```", "**", "\n-", "http")
_BATCH = 2048  # texts


class Replies(NamedTuple):
    """Pairs of texts, each of which is stored once.

    Attributes:
        prompt_of: each reply's place in `prompts`.
        first, second: each pair's places in `texts`.
    """

    prompts: Sequence[str]
    texts: Sequence[str]
    prompt_of: Int[np.ndarray, " texts"]
    first: Codes
    second: Codes

    @classmethod
    def of(cls, prompts: Texts, first: Texts, second: Texts) -> "Replies":
        """From three arrays of strings. Equal words are one reply only under one prompt."""
        prompt_codes, distinct = pd.factorize(prompts)
        texts = np.concatenate([first, second])
        prompt_of = np.tile(prompt_codes, 2)
        codes = pd.factorize(pd.factorize(texts)[0] * len(distinct) + prompt_of)[0]
        examples = np.unique(codes, return_index=True)[1]
        return cls([*distinct], [*texts[examples]], prompt_of[examples], *np.split(codes, 2))

    def units(self) -> Codes:
        """The pairs of one prompt or, where there is none, those that shared replies link."""
        links = (np.ones(len(self.first)), (self.first, self.second))
        linked = connected_components(sparse.coo_array(links, (len(self.texts),) * 2))[1]
        prompts = self.prompt_of[self.first]
        has_prompt = np.array([*map(bool, self.prompts)])[prompts]
        return pd.factorize(np.where(has_prompt, prompts, -1 - linked[self.first]))[0]


class ReplyModel:
    """Ridge logistic regression on the differences of two replies' style, words and vectors.

    It learns from the pairs of `is_known` alone.

    Attributes:
        merged: the pairs of different texts that the encoder cannot tell apart, once it cuts them.
    """

    def __init__(self, replies: Replies, encoder: str | None, is_known: Mask) -> None:
        prompts, texts, prompt_of, first, second = self._replies = replies
        self._is_known, known_texts = is_known, np.union1d(first[is_known], second[is_known])
        encode = None if encoder is None else sentence_encoder(encoder)
        words = count_words(texts)
        style = styles(texts, words, count_words(prompts), prompt_of)
        vectors = None
        if encode is not None:  # how near a reply is to its prompt carries over to new prompts
            vectors, asked = np.split(encode([*texts, *prompts]), [len(texts)])
            nearness = np.einsum("tf,tf->t", vectors, asked[prompt_of])
            style = np.column_stack([style, nearness])
        style = style[first] - style[second]
        blocks = [style / np.sqrt(np.mean(style[is_known] ** 2, axis=0)).clip(0.1)]
        self._is_small = sum(len(texts[k]) for k in known_texts) <= _MOST_FOR_PHRASES
        if self._is_small:
            words = count_words(texts, longest=2)
        words = tf_idf(words, known_texts)
        self._words, self._styles, self.merged = words, style.shape[1], 0
        if vectors is not None:
            blocks.append(gaps := defaults.VECTOR_SCALE * (vectors[first] - vectors[second]))
            self.merged = int(np.sum((abs(gaps).max(axis=1) < 1e-5) & (first != second)))
        self._dense = np.hstack(blocks, dtype=np.float32)

    def margins(
        self, targets: Rows, units: Codes
    ) -> tuple[Float[np.ndarray, "sources rows"], bool]:
        """Log-odds for each pair, from a fit to the known `targets` without its own.

        The last source is the content model. If replies recur, a first one adds their record in
        other pairs. The flag says whether the content model's folds held out whole `units`.
        """
        rng, rows = np.random.default_rng(0), np.flatnonzero(self._is_known)
        units = pd.factorize(units[rows])[0]
        sizes = np.bincount(units)
        is_by_prompt = len(sizes) >= defaults.FOLDS and sizes.max() <= len(rows) / 2
        if not is_by_prompt:  # a pair's copies still stay together
            ends = np.sort([self._replies.first[rows], self._replies.second[rows]], axis=0)
            units = np.unique(ends, axis=1, return_inverse=True)[1].ravel()
        folds = folds_by_unit(rng, units, np.bincount(units))
        some = rng.permutation(len(rows))[:_MOST_VALIDATED]
        seen = targets[rows[some]]
        tried = self._out_of_fold(rows[some], seen, folds[:, some], defaults.TEXT_RIDGES)
        best = cross_entropy(tried, seen).sum(axis=1).argmin()
        ridges, everyone = [defaults.TEXT_RIDGES[best]], np.arange(len(targets))
        content = self._out_of_fold(everyone, targets, [~self._is_known], ridges)[0]
        content[rows[some]] = tried[best]
        if len(rows) > len(some):
            if len(rows) >= _MOST_KNOWN:  # half of so many is enough to learn from
                folds = np.logical_or.reduce(folds.reshape(2, -1, len(rows)), axis=1)
            content[rows] = self._out_of_fold(rows, targets[rows], folds, ridges)[0]
        record = self._with_records(targets, content, rng)
        return np.array([content] if record is None else [record, content]), bool(is_by_prompt)

    def _out_of_fold(
        self, rows: Indices, targets: Rows, folds: Iterable[Mask], ridges: Sequence[float]
    ) -> Float[np.ndarray, "ridges rows"]:
        margins = np.zeros((len(ridges), len(rows)))
        for is_held in folds:
            known = np.flatnonzero(~is_held)
            known = known[:: 1 + len(known) // (2 * _MOST_KNOWN)]
            if not (len(known) and is_held.any()):
                continue
            design, held = self._design(rows[known]), self._design(rows[is_held])
            w = np.zeros(design.width)
            for found, ridge in zip(margins, ridges, strict=True):
                is_style = np.arange(design.width) < self._styles
                penalty = np.where(is_style, defaults.STYLE_RIDGE, ridge)
                w = solve(design, targets[known], np.ones(len(known)), penalty, w, tolerance=1e-3).w
                found[is_held] = held.margins(w)
        return margins

    def _design(self, rows: Indices) -> "_ReplyDifferences":
        first, second = self._replies.first[rows], self._replies.second[rows]
        return _ReplyDifferences(self._dense[rows], self._words, first, second)

    def _with_records(self, targets: Rows, content: Rows, rng: np.random.Generator) -> Rows | None:
        """The content model again, with a free effect for each reply, and folds by row.

        Each fold is fitted twice: the second time to the chances that its labels are right, so
        that wrong ones mislead it less. A large set takes the content's margin as its one feature.
        """
        first, second, is_known = self._replies.first, self._replies.second, self._is_known
        ends = np.append(first[is_known], second[is_known])
        if np.mean(np.bincount(ends)[ends] > 1) < 0.05:
            return None
        items = sparse.eye_array(len(self._replies.texts), format="csr").astype(np.float32)
        design, styles = (
            _ReplyDifferences(content[:, None].astype(np.float32), items, first, second),
            0,
        )
        if self._is_small:
            items = sparse.hstack([self._words, items], "csr")
            design, styles = _ReplyDifferences(self._dense, items, first, second), self._styles
        ridge = np.where(
            np.arange(design.width) < styles, defaults.STYLE_RIDGE, defaults.REPLY_RIDGE
        )
        margins, folds = np.zeros(len(targets)), np.full(len(targets), -1)
        folds[is_known] = rng.permutation(is_known.sum()) % _REPLY_FOLDS
        for fold in np.unique(folds):  # from zero, since the last fit has seen this fold's labels
            known = 1.0 * (is_known & (folds != fold))
            found = solve(design, targets, known, ridge, np.zeros(design.width), tolerance=1e-4)
            signs = 2 * targets - 1
            odds = defaults.REPLY_SHARPNESS * found.margins + defaults.LABEL_ODDS * signs
            found = solve(design, expit(odds), known, ridge, found.w, tolerance=1e-4)
            margins[folds == fold] = found.margins[folds == fold]
        return margins


class _ReplyDifferences:
    """D = [dense, items[first] - items[second]], of which the second part is never formed."""

    def __init__(
        self, dense: Float[np.ndarray, "rows features"], items: Counts, first: Codes, second: Codes
    ) -> None:
        used, places = np.unique([first, second], return_inverse=True)
        self._dense, self._items = dense, items[used]
        self._first, self._second = places.reshape(2, -1)
        self.width = dense.shape[1] + items.shape[1]

    def margins(self, w: Weights) -> Rows:
        direct, shared = np.split(w.astype(np.float32), [self._dense.shape[1]])
        scores = self._items @ shared
        return (self._dense @ direct + scores[self._first] - scores[self._second]).astype(float)

    def gradient(self, slopes: Rows) -> Weights:
        of_items = np.subtract(*self._by_item(slopes)) @ self._items
        return np.concatenate([slopes.astype(np.float32) @ self._dense, of_items], dtype=float)

    def newton_step(self, curvatures: Rows, ridge: Weights, gradient: Weights) -> Weights:
        """Conjugate gradients, preconditioned by the dense block's own Hessian."""
        count = self._dense.shape[1]
        block = self._dense.T @ (self._dense * curvatures[:, None]) + np.diag(ridge[:count])
        inverse = np.linalg.inv(block)

        def product(v: Weights) -> Weights:
            return self.gradient(curvatures * self.margins(v)) + ridge * v

        def scaled(v: Weights) -> Weights:
            return np.concatenate([inverse @ v[:count], v[count:] / (ridge[count:] + 1)])

        shape = (self.width, self.width)
        hessian, scales = (LinearOperator(shape, f, dtype=float) for f in (product, scaled))  # pyright: ignore[reportCallIssue]
        return cg(hessian, gradient, rtol=0.1, maxiter=50, M=scales)[0]

    def _by_item(self, values: Rows) -> tuple[Float[np.ndarray, " texts"], ...]:
        count = self._items.shape[0]
        sides = (self._first, self._second)
        return tuple(np.bincount(side, values, count).astype(np.float32) for side in sides)


def count_words(texts: Sequence[str], *, longest: int = 1) -> Counts:
    """Of each run of up to `longest` words."""
    counter = HashingVectorizer(
        token_pattern=_WORD,
        ngram_range=(1, longest),
        alternate_sign=False,
        norm=None,  # pyright: ignore[reportArgumentType]
        dtype=np.float32,  # pyright: ignore[reportArgumentType]
    )
    batches = gen_batches(len(texts), _BATCH)
    return sparse.vstack([counter.transform(texts[batch]) for batch in batches], "csr")


def tf_idf(counts: Counts, known: Int[np.ndarray, " some"]) -> Counts:
    """Rows of unit length, over the words of two or more `known` texts. It overwrites `counts`."""
    seen = counts[known]
    is_shared, weighting = seen.getnnz(axis=0) > 1, TfidfTransformer(sublinear_tf=True).fit(seen)
    del seen  # its memory is needed
    weighted: Counts = weighting.transform(counts, copy=False)
    return weighted[:, is_shared]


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
        library = importlib.import_module("sentence_transformers")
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
