"""Scoring an unusually long text window by window, so that harmless padding cannot hide what is in it."""

from collections.abc import Callable, Iterator

import numpy as np

from stream_nb.arrays import Floats, Ints
from stream_nb.counts.delta import Windows

_OVERLAP = 3  # windows of each size that cover each character
_SMALLEST = 32  # characters
_SCORED_AT_ONCE = 400_000  # characters; keeps their features in the processor's cache
_FALSE_ALARMS = 0.15  # of long harmless texts, at most
_TAIL_SHARES = 0.5 ** np.arange(1, 13)  # the shares of harmless texts that `Windows.tail` gives quantiles for
_FEWEST = 5  # documents that a class needs before its fragments are judged
_LEAST_KEPT = 0.93  # share of the harmless class's probability that its fragments must keep
_LEAST_MARGIN = 0.08  # by which that share must exceed any other class's


def fragment(text: str) -> str:
    """Return the middle third of the text."""
    return text[len(text) // 3 : len(text) * 2 // 3]


def find_harmless(labels: Ints, wholes: Floats, fragments: Floats) -> int | None:
    """Return the harmless class, if one stands out, given the probabilities of texts and of their fragments.

    Any part of a harmless text is harmless, while many parts of spam or abuse are harmless too.
    """
    rows, classes = np.arange(len(labels)), wholes.shape[1]
    judged = np.flatnonzero(np.bincount(labels, minlength=classes) >= _FEWEST)
    if len(judged) < 2:
        return None
    before, after = (np.bincount(labels, p[rows, labels], classes)[judged] for p in (wholes, fragments))
    kept = after / np.maximum(before, 1e-9)
    second, best = np.argsort(kept)[-2:]
    return int(judged[best]) if kept[best] >= max(_LEAST_KEPT, kept[second] + _LEAST_MARGIN) else None


def size_windows(key: str, harmless: int, lengths: Ints, scores: Floats) -> Windows:
    """Return the window settings, given the lengths of all texts and the held-out scores of the harmless ones."""
    usual, long = np.percentile(lengths, (90, 99))
    size = max(int(usual), _SMALLEST)
    log_odds = np.delete(scores, harmless, axis=1).max(axis=1) - scores[:, harmless]
    return Windows(key, size, max(int(long), 2 * size), np.quantile(log_odds, 1 - _TAIL_SHARES).tolist())


def score_by_windows(
    windows: Windows, harmless: int, texts: dict[int, str], scores: Floats, score: Callable[[list[str]], Floats]
) -> None:
    """Give each class, in the rows of `scores` that `texts` names, its best window's log odds against `harmless`."""
    scores[list(texts)] = -np.inf
    for rows, pieces in _cut(texts, windows.size):
        odds = score(pieces)
        odds -= odds[:, harmless, None]
        # Correct for multiple comparisons: subtract the log odds that so many harmless texts would reach by chance.
        tries = np.array([len(texts[row]) for row in rows]) * (1 + 2) / windows.size  # disjoint windows of both sizes
        chance = np.interp(np.log(tries / _FALSE_ALARMS), -np.log(_TAIL_SHARES), windows.tail)
        odds -= np.maximum(chance, 0)[:, None]
        odds[:, harmless] = 0
        np.maximum.at(scores, rows, odds)


def _cut(texts: dict[int, str], size: int) -> Iterator[tuple[list[int], list[str]]]:
    """Yield overlapping windows of this size and of half of it, in batches, with the row of each one's text."""
    most = _SCORED_AT_ONCE // size + 1
    rows, pieces = [], []
    for row, text in texts.items():
        for width in (size, size // 2):
            for start in (*range(0, len(text) - width, width // _OVERLAP), len(text) - width):
                rows.append(row)
                pieces.append(text[start : start + width])
                if len(rows) == most:
                    yield rows, pieces
                    rows, pieces = [], []
    if rows:
        yield rows, pieces
