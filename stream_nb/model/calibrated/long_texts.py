"""Scoring an unusually long text window by window, so that harmless padding cannot hide what is in it."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Flags, Floats, Ints
from stream_nb.counts.delta import Windows
from stream_nb.model.method import Passages
from stream_nb.native.string_lists import lengths_of

_OVERLAP = 3  # windows of each size that cover each character
_SMALLEST = 32  # characters
_SCORED_AT_ONCE = 400_000  # characters; keeps their features in the processor's cache
_FALSE_ALARMS = 0.15  # of long harmless texts, at most
_SECOND_LOOK_FALSE_ALARMS = 0.06
_SECOND_LOOK_LEAST_DISCOUNT = 0.7  # log odds
_SECOND_LOOK_SHARE = 0.01  # of ordinary texts, at most; it bounds the cost in time
_BARELY_HARMLESS = -5.0  # log odds against the harmless class
_TAIL_SHARES = 0.5 ** np.arange(1, 13)  # the shares of harmless texts that `Windows.tail` gives quantiles for
_FEWEST = 5  # documents that a class needs before its fragments are judged
_LEAST_KEPT = 0.93  # share of the harmless class's probability that its fragments must keep
_LEAST_MARGIN = 0.08  # by which that share must exceed any other class's
_LEAST_BALANCED_MARGIN = 0.12  # the same, with the prior taken out


def fragment(text: str) -> str:
    """Return the middle third of the text."""
    return text[len(text) // 3 : len(text) * 2 // 3]


def guess_harmless(labels: Ints, wholes: Floats, fragments: Floats, sizes: Floats) -> tuple[int, bool] | None:
    """Return the harmless class, if one stands out, and whether it does so clearly.

    `wholes` and `fragments` are the probabilities of texts and of their fragments. Any part of a harmless text is
    harmless, while many parts of spam or abuse are harmless too.
    """
    rows, classes = np.arange(len(labels)), wholes.shape[1]
    judged = np.flatnonzero(np.bincount(labels, minlength=classes) >= _FEWEST)
    if len(judged) < 2:
        return None

    def best_kept(prior: Floats) -> tuple[int, float, float]:
        own = ((p / prior)[rows, labels] / (p / prior).sum(axis=1) for p in (wholes, fragments))
        before, after = (np.bincount(labels, probability, classes)[judged] for probability in own)
        kept = after / np.maximum(before, 1e-9)
        second, best = np.argsort(kept)[-2:]
        return int(judged[best]), kept[best], kept[best] - kept[second]

    best, kept, margin = best_kept(np.ones(classes))
    if kept >= _LEAST_KEPT and margin >= _LEAST_MARGIN:
        return best, True
    # A fragment says little, so it falls back on the prior. That hides a harmless class that is rare among the labels.
    best, _, margin = best_kept(sizes)
    return (best, False) if margin >= _LEAST_BALANCED_MARGIN else None


def size_windows(key: str, harmless: int, is_clear: bool, lengths: Ints, labels: Ints, scores: Floats) -> Windows:
    """Return the window settings, given the lengths, classes and held-out scores of the labeled documents.

    Unless the harmless class `is_clear`, windows alone decide only for texts that are twice as long.
    """
    usual, long = np.percentile(lengths[lengths > 0], (90, 99))
    size, log_odds = max(int(usual), _SMALLEST), _log_odds(scores, harmless)
    tail = np.quantile(log_odds[labels == harmless], 1 - _TAIL_SHARES).tolist()
    shortest = int(np.quantile(lengths * _barely_harmless(log_odds), 1 - _SECOND_LOOK_SHARE))
    return Windows(key, size, max(int(long), (2 if is_clear else 4) * size), tail, max(shortest, size))


def score_by_windows(
    windows: Windows,
    harmless: int,
    texts: Sequence[str | None],
    scores: Floats,
    as_read: Callable[[list[str]], list[str]],
    score: Callable[[list[str]], Floats],
) -> Passages:
    """Overwrite the scores of the texts that a window decides. Return, for those rows, the best window by class.

    `as_read` takes out of texts what is not scored. It is slow, so it gets only those that may need windows.
    """
    rows = _rows_to_cut(windows, harmless, texts, scores)
    if not rows:
        return {}
    read = as_read([texts[row] or "" for row in rows])
    places = _rows_to_cut(windows, harmless, read, scores[rows])
    if not places:
        return {}
    cut, chosen = np.array(rows)[places], [read[place] for place in places]
    lengths = np.array(list(map(len, chosen)))
    odds, best = _best_windows(chosen, windows, harmless, scores.shape[1], score)

    # Correct for multiple comparisons: subtract the log odds that so many harmless texts would reach by chance.
    is_long, tries = lengths > windows.longest, lengths * (1 + 2) / windows.size  # disjoint windows of both sizes
    false_alarms = np.where(is_long, _FALSE_ALARMS, _SECOND_LOOK_FALSE_ALARMS)
    chance = np.interp(np.log(tries / false_alarms), -np.log(_TAIL_SHARES), windows.tail)
    odds -= np.maximum(chance, np.where(is_long, 0, _SECOND_LOOK_LEAST_DISCOUNT))[:, None]
    odds[:, harmless] = 0
    decided = is_long | (odds.max(axis=1) > 0)
    scores[cut[decided]] = odds[decided]
    best[:, harmless] = [texts[row] for row in cut.tolist()]  # a harmless verdict rests on all windows
    return dict(zip(cut[decided].tolist(), best[decided], strict=True))


def _rows_to_cut(windows: Windows, harmless: int, texts: Sequence[str | None], scores: Floats) -> list[int]:
    """Return the rows whose text is very long, or fairly long and barely harmless."""
    lengths = lengths_of(texts)
    if not len(long := np.flatnonzero(lengths > min(windows.shortest or windows.longest, windows.longest))):
        return []
    cut = _barely_harmless(_log_odds(scores[long], harmless)) | (lengths[long] > windows.longest)
    rows: list[int] = long[cut].tolist()
    return rows


def _log_odds(scores: Floats, harmless: int) -> Floats:
    """Return how far each row's best other class is ahead of the harmless one."""
    others = np.arange(scores.shape[1]) != harmless
    return np.asarray(scores[:, others].max(axis=1) - scores[:, harmless])


def _barely_harmless(log_odds: Floats) -> Flags:
    return (log_odds > _BARELY_HARMLESS) & (log_odds <= 0)


def _best_windows(
    texts: list[str], windows: Windows, harmless: int, classes: int, score: Callable[[list[str]], Floats]
) -> tuple[Floats, NDArray[np.object_]]:
    """Return, by text and class, the greatest log odds against `harmless` of any window, and that window."""
    greatest, best = np.full((len(texts), classes), -np.inf), np.empty((len(texts), classes), object)
    for rows, pieces in _cut(texts, windows):
        odds = score(pieces)
        odds -= odds[:, harmless, None]
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))  # of each text's windows
        greatest[rows[firsts]] = np.maximum(greatest[rows[firsts]], np.maximum.reduceat(odds, firsts))
        places, indexes = np.nonzero(odds == greatest[rows])
        best[rows[places], indexes] = np.array(pieces, object)[places]
    return greatest, best


def _cut(texts: list[str], windows: Windows) -> Iterator[tuple[Ints, list[str]]]:
    """Yield overlapping windows in batches, with the index of each one's text. A second look gets only small ones."""
    size, most = windows.size, _SCORED_AT_ONCE // windows.size + 1
    rows, pieces = [], []
    for row, text in enumerate(texts):
        for width in (size, size // 2) if len(text) > windows.longest else (size // 2,):
            for start in (*range(0, len(text) - width, width // _OVERLAP), len(text) - width):
                rows.append(row)
                pieces.append(text[start : start + width])
                if len(rows) == most:
                    yield np.array(rows), pieces
                    rows, pieces = [], []
    if rows:
        yield np.array(rows), pieces
