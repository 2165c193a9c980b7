"""Vectors laid out in two dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from heedmap.attribution.errors import InputError, require_choice
from heedmap.models.embeddings.vectors import Vectors, WordVectors

LAYOUTS = ("pca", "tsne")


@dataclass(frozen=True, eq=False)
class WordMap:
    indices: Sequence[int]
    tokens: Sequence[str]
    points: Vectors  # [token, 2]
    kept_variance: float | None  # for PCA


def principal_plane(vectors: Vectors) -> tuple[Vectors, float]:
    """[row, 2], and the share of the variance that the plane keeps."""
    centred = vectors - vectors.mean(axis=0)
    _, sizes, axes = np.linalg.svd(centred, full_matrices=False)
    axes = axes[:2] * np.sign(axes[:2].sum(axis=1, keepdims=True) + 1e-12)  # so that the picture never flips
    points = np.pad(centred @ axes.T, ((0, 0), (0, 2 - len(axes))))
    return points, float((sizes[:2] ** 2).sum() / max((sizes**2).sum(), 1e-30))


def word_map(table: WordVectors, *, include: Sequence[int] = (), size: int = 800, layout: str = "pca") -> WordMap:
    """The entries in `include`, among the table's first `size` words, which in most tables are the most frequent."""
    require_choice("layout", layout, LAYOUTS)
    words = (at for at, token in enumerate(table.tokens) if len(table) <= size or _is_word(token))
    chosen = list(dict.fromkeys([*(list(islice(words, size)) or range(size)), *include]))
    if len(chosen) < 3:
        raise InputError(f"{table.name} has too few entries for a map. Use a larger table.")
    points, kept = principal_plane(table.directions[chosen])
    if layout == "tsne" and points[:, 0].std() > 0:
        from sklearn.manifold import TSNE  # slow to import

        start = points / points[:, 0].std() * 1e-4
        tool = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), init=start, max_iter=500, random_state=0)
        return WordMap(chosen, [table.tokens[at] for at in chosen], tool.fit_transform(table.directions[chosen]), None)
    return WordMap(chosen, [table.tokens[at] for at in chosen], points, kept)


def _is_word(token: str) -> bool:
    """Not a special entry, a lone letter or the tail of a word."""
    letters = token.lstrip("▁Ġ")
    return letters.isalpha() and len(letters) > 1
