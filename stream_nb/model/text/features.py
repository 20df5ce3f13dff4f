"""Last pass: words become feature ids, for a whole batch."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.text.characters import (
    CODE,
    FIRST_ACCENT,
    JOINS_LEFT,
    LAST_ACCENT,
    LETTER,
    UNSPACED,
    Characters,
    Tables,
)
from stream_nb.model.text.compiled import at, kernel, step
from stream_nb.model.text.folding import fold
from stream_nb.model.text.hashing import GRAM, PAIR, WORD, absorb, feature_id
from stream_nb.model.text.words import Workspace, find_words

Ids = NDArray[np.uint64]
Integers = NDArray[np.int64]

LOOKAHEAD = 8  # zeros after a document's characters, so that scans need no bounds test
FEATURES_PER_CHARACTER = 3
EDGE = ord(" ")  # stands before and after a word in its grams
CODE_BITS = 21
_LAST_THREE = np.uint64((1 << 3 * CODE_BITS) - 1)


@kernel
def tokenize(
    text: Characters,
    starts: Integers,
    characters: Characters,
    expansions: Characters,
    mark_order: NDArray[np.uint8],
    real_accents: NDArray[np.bool_],
    twins: Characters,
    rows: NDArray[np.uint32],
    hashes: Ids,
    seen: NDArray[np.uint32],
    salt: int,
    ids: Ids,
    notes: Integers,
) -> bool:
    """Fills `ids`, and turns `starts` from a zero and the texts' lengths into offsets in `ids`. False if out of room.

    With an empty `seen` the features are the words; otherwise they are the rich ones, and `notes`, unless empty, gets
    each one's word number and, for a gram, its first three code points (packed) and its last.
    """
    tables = Tables(characters, expansions, mark_order, real_accents, twins)
    work = Workspace(rows[0], rows[1], rows[2], rows[3], rows[4], hashes)
    place = count = np.int64(0)
    for document in range(1, len(starts)):
        length = starts[document]
        size = fold(text[place : place + length], tables, work.chars, work.origins, len(hashes) - LOOKAHEAD)
        place += length
        if size < 0 or count + FEATURES_PER_CHARACTER * size >= len(ids):
            return False
        for index in range(LOOKAHEAD):
            work.chars[at(size + index)] = 0
        words = find_words(work, size)
        if len(seen):
            count = _rich_features(work, words, size, seen, np.uint64(salt), ids, count, notes)
        else:
            for word in range(words):
                ids[at(count + word)] = feature_id(hashes[word], WORD)
            count += words
        starts[document] = count
    return True


@step
def _add_once(
    feature: np.uint64, ids: Ids, first: int, count: int, seen: NDArray[np.uint32], mask: int, salt: np.uint64
) -> int:
    """Appends a feature unless ids[first:count] has it. `seen` holds positions plus one, so it is never cleared."""
    slot = np.int64((feature * salt) >> np.uint64(36)) & mask
    while seen[at(slot)] > first:
        if ids[at(seen[at(slot)] - 1)] == feature:
            return count
        slot = (slot + 1) & mask
    ids[at(count)] = feature
    seen[at(slot)] = count + 1
    return count + 1


@step
def _note(notes: Integers, position: int, word: int, three: np.uint64, last: int) -> None:
    if len(notes):
        notes[position, 0], notes[position, 1], notes[position, 2] = word, three, last


@step
def _rich_features(
    work: Workspace,
    words: int,
    size: int,
    seen: NDArray[np.uint32],
    salt: np.uint64,
    ids: Ids,
    count: int,
    notes: Integers,
) -> int:
    chars, _, begins, ends, traits, hashes = work
    first = count
    mask = min(4095, len(seen) - 1)
    while mask < 16 * size and mask < len(seen) - 1:  # sparse enough to probe once, small enough to stay in cache
        mask = mask * 2 + 1
    nothing = np.uint64(0)
    for word in range(words):
        if word:
            pair = feature_id(absorb(absorb(nothing, hashes[at(word - 1)]), hashes[word]), PAIR)
            _note(notes, count, word, nothing, mask)
            count = _add_once(pair, ids, first, count, seen, mask, salt)
        before = count
        _note(notes, count, word, nothing, mask)
        count = _add_once(feature_id(hashes[word], WORD), ids, first, count, seen, mask, salt)
        if count == before or traits[word] & (JOINS_LEFT | UNSPACED) != JOINS_LEFT:
            continue
        # Grams pass over accents and doubled letters, so they match however a word was stretched.
        three = np.uint64(EDGE)
        end = np.int64(ends[word])
        for index in range(np.int64(begins[word]), end + 1):
            character = np.int64(chars[at(index)]) if index < end else EDGE
            code = character & CODE
            if (code == np.int64(three) & CODE and character & LETTER) or FIRST_ACCENT <= code <= LAST_ACCENT:
                continue
            if three >> np.uint64(2 * CODE_BITS):
                gram = feature_id(absorb(absorb(nothing, three), np.uint64(code)), GRAM)
                _note(notes, count, word, three, code)
                count = _add_once(gram, ids, first, count, seen, mask, salt)
            three = (three << np.uint64(CODE_BITS) | np.uint64(code)) & _LAST_THREE
    return count
