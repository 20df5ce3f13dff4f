"""Last pass: words become feature ids, for a whole batch."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.text.characters import (
    CODE,
    FIRST_ACCENT,
    JOINS_LEFT,
    LAST_ACCENT,
    LETTER,
    MARK,
    Characters,
    Tables,
)
from stream_nb.model.text.compiled import at, kernel, signed, step
from stream_nb.model.text.folding import RUN, fold
from stream_nb.model.text.hashing import GRAM, PAIR, WORD, absorb, feature_id
from stream_nb.model.text.spacing import SHORTEST_GUESS
from stream_nb.model.text.vectors import BLOCK, CHUNK, copy_chunk
from stream_nb.model.text.words import find_words
from stream_nb.model.text.workspace import Workspace

Ids = NDArray[np.uint64]
Integers = NDArray[np.int64]

ZEROS_AFTER = 8  # follow a document's characters, so that scans need no bounds test
SPARE = RUN + BLOCK  # in the workspace, for those zeros and for whole runs and blocks
ROWS = 7
FEATURES_PER_CHARACTER = 3
EDGE = ord(" ")  # stands before and after a word in its grams
CODE_BITS = 21
# A noted word: its document, where it is among the letters, and where it was in its text.
DOCUMENT, BEGIN, END, TEXT_START, TEXT_END, PLACE_COLUMNS = range(6)
_CHUNK_CHARS = CHUNK // 4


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
    places: Integers,
    letters: Characters,
) -> int:
    """Fills `ids`, and turns `starts` from a zero and the texts' lengths into offsets in `ids`.

    With an empty `seen` the features are the words; otherwise they are the rich ones. Unless `notes` is empty, `places`
    gets a row for each word, `letters` its spelling, and `notes` each feature's word (a pair's second).
    Returns the number of words noted, or -1 if out of room.
    """
    tables = Tables(characters, expansions, mark_order, real_accents, twins)
    work = Workspace(rows[0], rows[1], rows[2], rows[3], rows[4], hashes)
    room = len(hashes) - SPARE
    place = count = noted = spelled = signed(0)
    for document in range(1, len(starts)):
        length = starts[document]
        size = fold(text[place : place + length], tables, work.chars, work.origins, room)
        place += length
        if size < 0:
            return -1
        for index in range(ZEROS_AFTER):
            work.chars[at(size + index)] = 0
        words, guesses = find_words(work, size, room)
        if size + 2 * guesses > room or count + FEATURES_PER_CHARACTER * (size + guesses) >= len(ids):
            return -1
        if len(seen):
            count = _rich_features(
                work, rows[5], rows[6], words, guesses, size, seen, np.uint64(salt), ids, count, notes
            )
        else:
            for word in range(words + guesses):
                ids[at(count + word)] = feature_id(hashes[word], WORD)
            count += words + guesses
        if len(notes):
            if noted + words + guesses > len(places) or spelled + size > len(letters):
                return -1
            first = starts[document - 1]
            for index in range(first, count):
                notes[at(index)] = noted + (notes[at(index)] if len(seen) else index - first)
            _note_words(work, document - 1, places[noted : noted + words + guesses], spelled)
            for index in range(size):
                letters[at(spelled + index)] = work.chars[index] & CODE
            noted += words + guesses
            spelled += size
        starts[document] = count
    return noted


@step
def _note_words(work: Workspace, document: int, places: Integers, spelled: int) -> None:
    for word in range(len(places)):
        begin, end = signed(work.begins[word]), signed(work.ends[word])
        places[word, DOCUMENT], places[word, BEGIN], places[word, END] = document, spelled + begin, spelled + end
        places[word, TEXT_START], places[word, TEXT_END] = work.origins[at(begin)], work.origins[at(end - 1)] + 1


@step
def _add_once(
    feature: np.uint64, ids: Ids, first: int, count: int, seen: NDArray[np.uint32], mask: int, salt: np.uint64
) -> int:
    """Appends a feature unless ids[first:count] has it. `seen` holds positions plus one, so it is never cleared."""
    slot = signed((feature * salt) >> np.uint64(36)) & mask
    while seen[at(slot)] > first:
        if ids[at(seen[at(slot)] - 1)] == feature:
            return count
        slot = (slot + 1) & mask
    ids[at(count)] = feature
    seen[at(slot)] = count + 1
    return count + 1


@step
def _rich_features(
    work: Workspace,
    stream: Characters,
    owners: NDArray[np.uint32],
    words: int,
    guesses: int,
    size: int,
    seen: NDArray[np.uint32],
    salt: np.uint64,
    ids: Ids,
    count: int,
    notes: Integers,
) -> int:
    chars, _, begins, ends, _, hashes = work
    first = count
    mask = min(4095, len(seen) - 1)
    while mask < 16 * size and mask < len(seen) - 1:  # sparse enough to probe once, small enough to stay in cache
        mask = mask * 2 + 1
    # Each new word is copied into one stream, and the grams of all are then made in a single loop.
    stream[0] = EDGE
    streamed = signed(1)
    for word in range(words + guesses):
        before = count
        count = _add_once(feature_id(hashes[word], WORD), ids, first, count, seen, mask, salt)
        if len(notes):
            notes[at(before)] = word
        begin = signed(begins[word])
        length = ends[word] - begin
        # Longer guesses have no grams that the shortest lack.
        if chars[at(begin)] & JOINS_LEFT and count > before and (word < words or length == SHORTEST_GUESS):
            copy_chunk(stream, streamed, chars, begin)
            copy_chunk(stream, streamed + _CHUNK_CHARS, chars, begin + _CHUNK_CHARS)
            for index in range(2 * _CHUNK_CHARS, length):
                stream[at(streamed + index)] = chars[at(begin + index)]
            stream[at(streamed + length)] = EDGE
            if len(notes):
                for index in range(streamed, streamed + length + 1):
                    owners[index] = word
            streamed += length + 1
    stop = start = count
    for word in range(1, words):
        ids[at(stop)] = feature_id(absorb(hashes[word - 1], np.uint64(PAIR)) + hashes[word], PAIR)
        if len(notes):
            notes[at(stop)] = word
        stop += 1
    stop = _grams(stream, owners, streamed, ids, stop, notes)
    for candidate in range(start, stop):
        if len(notes):
            notes[at(count)] = notes[at(candidate)]
        count = _add_once(ids[at(candidate)], ids, first, count, seen, mask, salt)
    return count


@step
def _grams(stream: Characters, owners: NDArray[np.uint32], size: int, ids: Ids, count: int, notes: Integers) -> int:
    """Grams pass over accents and doubled letters, so they match however a word was stretched."""
    kept = signed(0)
    previous = signed(0)
    for index in range(size):
        character = signed(stream[index])
        code = character & CODE
        is_accent = at((character & (CODE | MARK)) - (FIRST_ACCENT | MARK)) <= at(LAST_ACCENT - FIRST_ACCENT)
        stream[at(kept)] = code
        if len(notes):
            owners[kept] = owners[index]
        kept += not (is_accent | (character & (CODE | LETTER) == previous | LETTER))
        previous = previous if is_accent else code
    # Hashing every place runs in vectors; those that span two words are dropped afterwards.
    grams = max(kept - 3, 0)
    for index in range(grams):
        ids[at(count + index)] = feature_id(
            absorb(_three(stream, index), np.uint64(GRAM)) + stream[at(index + 3)], GRAM
        )
    start = count
    for index in range(grams):
        ids[at(count)] = ids[at(start + index)]
        if len(notes):
            notes[at(count)] = owners[index + 1]
        count += (stream[at(index + 1)] != EDGE) & (stream[at(index + 2)] != EDGE)
    return count


@step
def _three(stream: Characters, index: int) -> np.uint64:
    return np.uint64(
        signed(stream[at(index)]) << 2 * CODE_BITS | signed(stream[at(index + 1)]) << CODE_BITS | stream[at(index + 2)]
    )
