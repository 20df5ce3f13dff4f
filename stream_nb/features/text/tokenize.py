"""Last pass: words become feature ids, for a whole batch."""

import numpy as np
from numpy.typing import NDArray

from stream_nb.arrays import Ids, Ints
from stream_nb.features.ids import WORD
from stream_nb.features.text.characters import CODE, Characters, Tables
from stream_nb.features.text.folding import RUN, fold
from stream_nb.features.text.hashing import feature_id
from stream_nb.features.text.ngrams import Scratch, ngram_features
from stream_nb.features.text.repeats import Places, SeenSet
from stream_nb.features.text.words import find_words
from stream_nb.features.text.workspace import Workspace
from stream_nb.native.intrinsics import BLOCK
from stream_nb.native.jit import jit_helper, kernel, signed, unsigned
from stream_nb.native.pystrings import text_at

ZEROS_AFTER = 8  # zeros after a document's characters, so that scans need no bounds test
SPARE = RUN + BLOCK  # extra room in the workspace, for those zeros and for reading whole runs and blocks
ROWS = 7  # arrays of 32-bit numbers in the workspace and the scratch space
# The columns of `places`: a word's document, its span in `letters`, and its span in the original text.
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
    as_seen: bool,
    rows: NDArray[np.uint32],
    hashes: Ids,
    candidates: Ids,
    slots: Places,
    seen_state: Ints,
    kept: Places,
    ids: Ids,
    word_of: Ints,
    places: Ints,
    letters: Characters,
) -> int:
    """Write the texts' features to `ids`, and where each text's end to `starts[1:]`. `texts` holds each str's `id`.

    With `as_seen`, markup, bidi overrides, regional indicators, leetspeak and links to accounts are read too.
    If `candidates` is empty, the features are the words. Otherwise they are distinct words, pairs and 4-grams.
    Unless `word_of` is empty, also record spans: `places` gets a row for each word, `letters` the words' spelling, and
    `word_of` the row of each feature's word (for a pair, its second word).
    Return the number of rows in `places`, or -1 if an array is too small.
    """
    tables = Tables(characters, expansions, mark_order, real_accents, twins)
    work = Workspace(rows[0], rows[1], rows[2], rows[3], rows[4], hashes)
    scratch, seen = Scratch(rows[5], rows[6], candidates), SeenSet(slots, seen_state, kept)
    room = len(hashes) - SPARE
    count = recorded = spelled = signed(0)
    for document in range(1, len(starts)):
        size = fold(text_at(texts[document - 1]), tables, work.chars, work.origins, work.begins, room, as_seen)
        if size < 0:
            return -1
        for index in range(ZEROS_AFTER):
            work.chars[unsigned(size + index)] = 0
        words, guesses = find_words(work, size, room, as_seen)
        most = 3 * (words + guesses) + size if len(candidates) else words + guesses
        if size + 2 * guesses > room or count + most >= len(ids):
            return -1
        if len(candidates):
            if most >= len(candidates):
                return -1
            count += ngram_features(work, scratch, seen, words, guesses, ids[count:], word_of[count:])
        else:
            for word in range(words + guesses):
                ids[unsigned(count + word)] = feature_id(hashes[word], WORD)
            count += words + guesses
        if len(word_of):
            if recorded + words + guesses > len(places) or spelled + size > len(letters):
                return -1
            first = starts[document - 1]
            for index in range(first, count):
                word_of[unsigned(index)] = recorded + (word_of[unsigned(index)] if len(candidates) else index - first)
            _record_spans(work, document - 1, places[recorded : recorded + words + guesses], spelled)
            for index in range(size):
                letters[unsigned(spelled + index)] = work.chars[index] & CODE
            recorded += words + guesses
            spelled += size
        starts[document] = count
    return recorded


@jit_helper
def _record_spans(work: Workspace, document: int, places: Ints, spelled: int) -> None:
    for word in range(len(places)):
        begin, end = signed(work.begins[word]), signed(work.ends[word])
        places[word, DOCUMENT], places[word, BEGIN], places[word, END] = document, spelled + begin, spelled + end
        first, last = work.origins[unsigned(begin)], work.origins[unsigned(end - 1)]  # reversed under a bidi override
        places[word, TEXT_START], places[word, TEXT_END] = min(first, last), max(first, last) + 1
