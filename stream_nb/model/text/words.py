"""Second pass: characters become words, with links, spaced letters and stretched letters resolved."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.text.characters import (
    CODE,
    IN_TOKEN,
    JOINS_LEFT,
    LATIN,
    LETTER,
    MARK,
    OTHER_CASED,
    UNSPACED,
    Characters,
)
from stream_nb.model.text.compiled import at, step
from stream_nb.model.text.hashing import absorb_character
from stream_nb.model.text.links import find_link, may_start_link

# A word's traits are its characters' flags, with these in place of the code point.
SEVERAL_LETTERS = 1
STRETCHED = 2

SPACED_OUT = 12  # the total of _oddness at which lone letters are taken for a spaced-out word
_VOWELS = tuple(map(ord, "aeiouy"))
_GAPS = tuple(map(ord, " .-/,\N{MIDDLE DOT}\N{BULLET}*"))


class Workspace(NamedTuple):
    """Room for one document. Word i is chars[begins[i]:ends[i]]."""

    chars: Characters
    origins: Characters
    begins: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    traits: NDArray[np.uint32]
    hashes: NDArray[np.uint64]


@step
def find_words(work: Workspace, size: int) -> int:
    """Returns the number of words."""
    chars, origins, begins, ends, traits, hashes = work
    found = _split(work, size)
    traits[found] = SEVERAL_LETTERS
    kept = word = no_link_before = no_spacing_before = unspaced_begin = np.int64(0)
    unspaced_end = -1
    enough = SPACED_OUT
    while word < found:
        begin, end, trait, state = (
            np.int64(begins[at(word)]),
            np.int64(ends[at(word)]),
            traits[at(word)],
            hashes[at(word)],
        )
        both = trait | traits[at(word + 1)]
        word += 1
        lone_pair = both & (SEVERAL_LETTERS | JOINS_LEFT | UNSPACED) == JOINS_LEFT
        if lone_pair | (trait & (STRETCHED | UNSPACED) != 0) | may_start_link(chars, end):
            is_host = False
            if end >= no_link_before and trait & JOINS_LEFT and may_start_link(chars, end):
                host_begin, host_end, no_link_before = find_link(chars, begin, end)
                is_host = host_end > host_begin
                if is_host:
                    begin, end = host_begin, host_end
                    while word < found and begins[word] < no_link_before:
                        word += 1
            if trait & UNSPACED:
                # One such letter says too little, so the words are the overlapping pairs.
                follows = begin == unspaced_end
                previous_begin, unspaced_begin, unspaced_end = unspaced_begin, begin, end
                if follows:
                    begin = previous_begin
                elif chars[end] & UNSPACED:
                    continue
            elif not is_host:
                if lone_pair and word > no_spacing_before:
                    stop, oddness = _spaced_run(work, word - 1)
                    if oddness >= enough:
                        end = _close_gaps(work, word - 1, stop)
                        word = stop
                        enough = 1  # in a document that spaces its letters, short words are spaced too
                    else:
                        no_spacing_before = stop - 1
                end = _unstretch(chars, origins, begin, end)
            state = np.uint64(0)
            for index in range(begin, end):
                state = absorb_character(state, chars[at(index)])
        begins[at(kept)], ends[at(kept)], traits[at(kept)], hashes[at(kept)] = begin, end, trait, state
        kept += 1
    return int(kept)


@step
def _split(work: Workspace, size: int) -> int:
    """Finds and hashes the tokens. It uses masks where branches would be mispredicted at every word's end."""
    chars, _, begins, ends, traits, hashes = work
    word = begin = previous = trait = repeated = 0
    state = np.uint64(0)
    for index in range(size + 1):  # the zero after the text closes the last word
        character = np.int64(chars[index])
        joined = (previous >> 1 & character & JOINS_LEFT) // JOINS_LEFT
        keep = -joined
        word += previous // IN_TOKEN & 1 & ~joined
        state = absorb_character(state & np.uint64(keep), character)
        begin = index + (begin - index & keep)
        repeats = ((character ^ previous) & CODE) - 1 >> 63 & character // LETTER & 1
        trait = trait & keep | character & ~CODE | joined & ~(character // MARK) | (repeats & repeated) * STRETCHED
        begins[at(word)], ends[at(word)], traits[at(word)], hashes[at(word)] = begin, index + 1, trait, state
        previous, repeated = character, repeats
    return word


@step
def _oddness(work: Workspace, word: int) -> int:
    """How unlikely this token is as a word by itself; 0 if it is no lone letter or digit."""
    trait = work.traits[word]
    if trait & (SEVERAL_LETTERS | UNSPACED) or not trait & JOINS_LEFT:
        return 0
    if trait & MARK:  # an Indic letter with its vowel mark is an ordinary word
        return 2 if trait & (LATIN | OTHER_CASED) else 0
    if trait & LATIN and (work.chars[work.begins[word]] & CODE) not in _VOWELS:
        return 5
    return 3 if trait & LETTER else 2


@step
def _spaced_run(work: Workspace, first: int) -> tuple[int, int]:
    """The end of the evenly spaced lone letters that start at token `first`, and their total oddness."""
    chars, _, begins, ends, _, _ = work
    gap = chars[ends[first]]
    width = np.int64(begins[first + 1]) - np.int64(ends[first])
    oddness = _oddness(work, first)
    stop = first + 1
    if not oddness or gap not in _GAPS:
        return stop, 0
    while _oddness(work, stop) and chars[ends[stop - 1]] == gap:
        this_width = np.int64(begins[stop]) - np.int64(ends[stop - 1])
        if this_width < width and stop == first + 2:  # the first gap was one between words
            return first + 1, 0
        if this_width != width or chars[begins[stop] - 1] != gap:
            break
        oddness += _oddness(work, stop)
        stop += 1
    if stop == first + 1 or (gap != 32 and not work.traits[first] & LETTER):  # 1.2.3 is not 123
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
