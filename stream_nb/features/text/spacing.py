"""Reading s p a c e d letters."""

from stream_nb.features.text.characters import CASED, CODE, JOINS_LEFT, LATIN, LETTER, MARK, SPECIAL
from stream_nb.features.text.hashing import hash_word
from stream_nb.features.text.workspace import Workspace
from stream_nb.native.jit import jit_helper, signed

RUN_ON = 12  # so many evenly spaced letters are probably several words
SHORTEST_GUESS, LONGEST_GUESS = 4, 8
SPACED_OUT = 12  # the sum of `_spacing_score` at which lone letters are taken for a spaced-out word
_VOWELS = tuple(map(ord, "aeiouy"))
_APOSTROPHES = tuple(map(ord, "'’"))
_GAPS = tuple(map(ord, " .-/,\N{MIDDLE DOT}\N{BULLET}*"))


@jit_helper
def _spacing_score(work: Workspace, word: int) -> int:
    """Return how unlikely this token is as a word by itself, or 0 if it is not a lone letter or digit."""
    begin, end = signed(work.begins[word]), signed(work.ends[word])
    first = work.chars[begin]
    if begin and work.chars[begin - 1] in _APOSTROPHES:
        return 0
    if end - begin > 1:  # an Indic letter with its vowel mark is an ordinary word
        accented = end - begin <= 3 and first & CASED and work.chars[begin + 1] & work.chars[end - 1] & MARK
        return 2 if accented else 0
    if first & LATIN and (first & CODE) not in _VOWELS:
        return 5
    return 3 if first & LETTER else 2 if first & JOINS_LEFT else 0


@jit_helper
def spaced_run(work: Workspace, first: int, found: int) -> tuple[int, int]:
    """Return the token after the evenly spaced lone letters that start at `first`, and the sum of their scores."""
    chars, _, begins, ends, _, _ = work
    gap = chars[ends[first]]
    score = _spacing_score(work, first)
    stop = first + 1
    if not score or stop == found or gap & ~SPECIAL not in _GAPS:
        return stop, 0
    width = signed(begins[stop]) - signed(ends[first])
    while stop < found and _spacing_score(work, stop) and chars[ends[stop - 1]] == gap:
        this_width = signed(begins[stop]) - signed(ends[stop - 1])
        if this_width < width and stop == first + 2:  # the first gap was one between words
            return first + 1, 0
        if this_width != width or chars[begins[stop] - 1] != gap:
            break
        score += _spacing_score(work, stop)
        stop += 1
    if stop == first + 1 or (gap != 32 and not chars[begins[first]] & LETTER):  # 1.2.3 is not 123
        return stop, 0
    return stop, score


@jit_helper
def close_gaps(work: Workspace, first: int, stop: int) -> int:
    """Move these tokens together into one word, and return where it ends."""
    end = signed(work.ends[first])
    for word in range(first + 1, stop):
        for index in range(work.begins[word], work.ends[word]):
            work.chars[end], work.origins[end] = work.chars[index], work.origins[index]
            end += 1
    return end


@jit_helper
def runs_on(work: Workspace, first: int, stop: int, size: int) -> bool:
    """Return whether these spaced letters are many, with no wider gap beside them to show where words end."""
    chars = work.chars
    begin, end = signed(work.begins[first]), signed(work.ends[stop - 1])
    gap = chars[work.ends[first]]
    width = signed(work.begins[first + 1]) - signed(work.ends[first])
    wider_before = begin > width and chars[begin - 1] == chars[begin - 1 - width] == gap
    wider_after = end + width < size and chars[end] == chars[end + width] == gap
    return bool(stop - first >= RUN_ON and not wider_before and not wider_after)


@jit_helper
def guess_words(work: Workspace, word: int, count: int, room: int) -> int:
    """Append every substring of a run-on word that might be a word, and return the new number of words.

    The model ignores the guesses that it never learned.
    """
    last = signed(work.ends[word])
    for begin in range(signed(work.begins[word]), last):
        for end in range(begin + SHORTEST_GUESS, min(begin + LONGEST_GUESS, last) + 1):
            if count < room:
                work.begins[count], work.ends[count] = begin, end
                work.hashes[count] = hash_word(work.chars, begin, end)
            count += 1
    return count
