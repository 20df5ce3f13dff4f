"""Second pass: characters become words, with links, spaced letters and stretched letters resolved."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.text.characters import (
    CASED,
    CODE,
    IN_TOKEN,
    JOINS_LEFT,
    JOINS_RIGHT,
    LATIN,
    LETTER,
    MARK,
    UNSPACED,
    Characters,
)
from stream_nb.model.text.compiled import at, step
from stream_nb.model.text.hashing import hash_word
from stream_nb.model.text.links import COLON, DOT, HYPHEN, SLASH, find_link, may_start_link
from stream_nb.model.text.vectors import BLOCK, differing, matching, trailing_zeros

_STRIDE = BLOCK - 4  # the rest of a block is what its last characters look ahead at
SPACED_OUT = 12  # the total of _oddness at which lone letters are taken for a spaced-out word
_VOWELS = tuple(map(ord, "aeiouy"))
_APOSTROPHES = tuple(map(ord, "'’"))
_GAPS = tuple(map(ord, " .-/,\N{MIDDLE DOT}\N{BULLET}*"))


class Workspace(NamedTuple):
    """Room for one document. Word i is chars[begins[i]:ends[i]]."""

    chars: Characters
    origins: Characters
    begins: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    alerts: NDArray[np.uint32]  # places in words that may need more than hashing
    hashes: NDArray[np.uint64]


@step
def find_words(work: Workspace, size: int) -> int:
    """Returns the number of words."""
    chars, origins, begins, ends, alerts, hashes = work
    found = _split(work, size)
    kept = word = alert = no_link_before = no_spacing_before = unspaced_begin = np.int64(0)
    unspaced_end = np.int64(-1)
    enough = SPACED_OUT
    while word < found:
        begin, end = np.int64(begins[at(word)]), np.int64(ends[at(word)])
        word += 1
        if alerts[at(alert)] < end:
            host_begin = host_end = begin
            if end >= no_link_before and chars[begin] & JOINS_LEFT and may_start_link(chars, end):
                host_begin, host_end, no_link_before = find_link(chars, begin, end)
            if host_end > host_begin:
                begin, end = host_begin, host_end
                while word < found and begins[word] < no_link_before:
                    word += 1
            elif chars[begin] & UNSPACED:
                # One such letter says too little, so the words are the overlapping pairs.
                follows = begin == unspaced_end
                previous_begin, unspaced_begin, unspaced_end = unspaced_begin, begin, end
                if follows:
                    begin = previous_begin
                elif chars[end] & UNSPACED:
                    continue
            else:
                if word > no_spacing_before:
                    stop, oddness = _spaced_run(work, word - 1, found)
                    if oddness >= enough:
                        end = _close_gaps(work, word - 1, stop)
                        word = stop
                        enough = 1  # in a document that spaces its letters, short words are spaced too
                    else:
                        no_spacing_before = stop - 1
                end = _unstretch(chars, origins, begin, end)
            while alerts[at(alert)] < ends[at(word - 1)]:
                alert += 1
        begins[at(kept)], ends[at(kept)], hashes[at(kept)] = begin, end, hash_word(chars, begin, end)
        kept += 1
    return int(kept)


@step
def _split(work: Workspace, size: int) -> int:
    """Finds tokens and alerts a block at a time, with one bit per character: no branch depends on a word's length."""
    chars, _, begins, ends, alerts, _ = work
    begun = ended = alerted = joined_to_last_block = np.int64(0)
    for base in range(0, size, _STRIDE):
        inside = (1 << min(size - base, _STRIDE)) - 1
        in_token, joins_left = _flagged(chars, base, IN_TOKEN) & inside, _flagged(chars, base, JOINS_LEFT)
        joins_next = _flagged(chars, base, JOINS_RIGHT) & joins_left >> 1
        firsts, lasts = in_token & ~(joins_next << 1 | joined_to_last_block), in_token & ~joins_next
        joined_to_last_block = joins_next >> (_STRIDE - 1) & 1
        begun = _list_bits(firsts, base, begins, begun)
        ended = _list_bits(lasts, base + 1, ends, ended)

        repeated, marks = ~differing(chars, base, CODE), _flagged(chars, base, MARK)
        stretched = repeated & repeated >> 1 & _flagged(chars, base, LETTER)
        dotted = (matching(chars, base, -1, DOT) | matching(chars, base, -1, HYPHEN)) & joins_left >> 1
        scheme = matching(chars, base, -1, COLON) & matching(chars, base, -1, SLASH) >> 1
        linked = joins_left & (dotted | scheme) >> 1
        before_long_word = joins_left >> 2 & joins_left >> 3 & ~marks >> 3
        lone = firsts & joins_left & (lasts & ~before_long_word | marks >> 1)
        unusual = stretched | linked | lone | _flagged(chars, base, UNSPACED)
        alerted = _list_bits(unusual & inside, base, alerts, alerted)
    alerts[alerted] = size
    return int(begun)


@step
def _flagged(chars: Characters, base: int, flag: int) -> int:
    return matching(chars, base, flag, flag)


@step
def _list_bits(bits: int, base: int, places: NDArray[np.uint32], count: int) -> int:
    while bits:
        places[at(count)] = base + trailing_zeros(bits)
        bits &= bits - 1
        count += 1
    return count


@step
def _oddness(work: Workspace, word: int) -> int:
    """How unlikely this token is as a word by itself; 0 if it is no lone letter or digit."""
    begin, end = np.int64(work.begins[word]), np.int64(work.ends[word])
    first = work.chars[begin]
    if begin and work.chars[begin - 1] in _APOSTROPHES:
        return 0
    if end - begin > 1:  # an Indic letter with its vowel mark is an ordinary word
        accented = end - begin <= 3 and first & CASED and work.chars[begin + 1] & work.chars[end - 1] & MARK
        return 2 if accented else 0
    if first & LATIN and (first & CODE) not in _VOWELS:
        return 5
    return 3 if first & LETTER else 2 if first & JOINS_LEFT else 0


@step
def _spaced_run(work: Workspace, first: int, found: int) -> tuple[int, int]:
    """The end of the evenly spaced lone letters that start at token `first`, and their total oddness."""
    chars, _, begins, ends, _, _ = work
    gap = chars[ends[first]]
    oddness = _oddness(work, first)
    stop = first + 1
    if not oddness or stop == found or gap not in _GAPS:
        return stop, 0
    width = np.int64(begins[stop]) - np.int64(ends[first])
    while stop < found and _oddness(work, stop) and chars[ends[stop - 1]] == gap:
        this_width = np.int64(begins[stop]) - np.int64(ends[stop - 1])
        if this_width < width and stop == first + 2:  # the first gap was one between words
            return first + 1, 0
        if this_width != width or chars[begins[stop] - 1] != gap:
            break
        oddness += _oddness(work, stop)
        stop += 1
    if stop == first + 1 or (gap != 32 and not chars[begins[first]] & LETTER):  # 1.2.3 is not 123
        return stop, 0
    return stop, oddness


@step
def _close_gaps(work: Workspace, first: int, stop: int) -> int:
    end = np.int64(work.ends[first])
    for word in range(first + 1, stop):
        for index in range(work.begins[word], work.ends[word]):
            work.chars[end], work.origins[end] = work.chars[index], work.origins[index]
            end += 1
    return int(end)


@step
def _unstretch(chars: Characters, origins: Characters, begin: int, end: int) -> int:
    """Three or more of a letter become one. A word of nothing else, such as "www", keeps three."""
    kept = index = begin
    last_origin = origins[end - 1]
    while index < end:
        stop = index + 1
        while stop < end and chars[index] & LETTER and not (chars[stop] ^ chars[index]) & CODE:
            stop += 1
        copies = stop - index
        if copies >= 3:
            copies = 3 if copies == end - begin else 1
        for _ in range(copies):
            chars[kept], origins[kept] = chars[index], origins[index]
            kept += 1
        index = stop
    origins[kept - 1] = last_origin
    return kept
