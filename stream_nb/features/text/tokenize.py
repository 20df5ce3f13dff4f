"""Last pass: words become feature ids, for a whole batch."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.features.ids import WORD
from stream_nb.features.text.characters import CODE, Characters, Tables
from stream_nb.features.text.folding import RUN, fold
from stream_nb.features.text.hashing import feature_id
from stream_nb.features.text.ngrams import Scratch, rich_features
from stream_nb.features.text.repeats import Places, Sieve
from stream_nb.features.text.words import find_words
from stream_nb.features.text.workspace import Workspace
from stream_nb.native.intrinsics import BLOCK
from stream_nb.native.jit import jit_helper, kernel, signed, unsigned
from stream_nb.native.pystrings import text_at

ZEROS_AFTER = 8  # follow a document's characters, so that scans need no bounds test
SPARE = RUN + BLOCK  # in the workspace, for those zeros and for whole runs and blocks
ROWS = 7
# A noted word: its document, where it is among the letters, and where it was in its text.
DOCUMENT, BEGIN, END, TEXT_START, TEXT_END, PLACE_COLUMNS = range(6)


@kernel
def tokenize(
    texts: Ints,
    starts: Ints,
    characters: Characters,
    expansions: Characters,
    mark_order: NDArray[np.uint8],
    real_accents: NDArray[np.bool_],
    twins: Characters,
    rows: NDArray[np.uint32],
    hashes: Ids,
    candidates: Ids,
    slots: Places,
    sieve_state: Ints,
    kept: Places,
    ids: Ids,
    notes: Ints,
    places: Ints,
    letters: Characters,
) -> int:
    """Fills `ids`, and `starts` after its first zero. `texts` holds the `id` of each str.

    With no `candidates` the features are the words; otherwise they are the rich ones. Unless `notes` is empty, `places`
    gets a row for each word, `letters` its spelling, and `notes` each feature's word (a pair's second).
    Returns the number of words noted, or -1 if out of room.
    """
    tables = Tables(characters, expansions, mark_order, real_accents, twins)
    work = Workspace(rows[0], rows[1], rows[2], rows[3], rows[4], hashes)
    scratch, sieve = Scratch(rows[5], rows[6], candidates), Sieve(slots, sieve_state, kept)
    room = len(hashes) - SPARE
    count = noted = spelled = signed(0)
    for document in range(1, len(starts)):
        size = fold(text_at(texts[document - 1]), tables, work.chars, work.origins, room)
        if size < 0:
            return -1
        for index in range(ZEROS_AFTER):
            work.chars[unsigned(size + index)] = 0
        words, guesses = find_words(work, size, room)
        most = 3 * (words + guesses) + size if len(candidates) else words + guesses
        if size + 2 * guesses > room or count + most >= len(ids):
            return -1
        if len(candidates):
            if most >= len(candidates):
                return -1
            count += rich_features(work, scratch, sieve, words, guesses, ids[count:], notes[count:])
        else:
            for word in range(words + guesses):
                ids[unsigned(count + word)] = feature_id(hashes[word], WORD)
            count += words + guesses
        if len(notes):
            if noted + words + guesses > len(places) or spelled + size > len(letters):
                return -1
            first = starts[document - 1]
            for index in range(first, count):
                notes[unsigned(index)] = noted + (notes[unsigned(index)] if len(candidates) else index - first)
            _note_words(work, document - 1, places[noted : noted + words + guesses], spelled)
            for index in range(size):
                letters[unsigned(spelled + index)] = work.chars[index] & CODE
            noted += words + guesses
            spelled += size
        starts[document] = count
    return noted


@jit_helper
def _note_words(work: Workspace, document: int, places: Ints, spelled: int) -> None:
    for word in range(len(places)):
        begin, end = signed(work.begins[word]), signed(work.ends[word])
        places[word, DOCUMENT], places[word, BEGIN], places[word, END] = document, spelled + begin, spelled + end
        places[word, TEXT_START], places[word, TEXT_END] = (
            work.origins[unsigned(begin)],
            work.origins[unsigned(end - 1)] + 1,
        )
