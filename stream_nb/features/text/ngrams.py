"""The calibrated method's features of one document: words, word pairs and character 4-grams, each once."""

from typing import NamedTuple

import numpy as np

from stream_nb.arrays import Ids, Ints
from stream_nb.features.ids import GRAM, PAIR, WORD
from stream_nb.features.text.characters import CODE, FIRST_ACCENT, JOINS_LEFT, LAST_ACCENT, LETTER, MARK, Characters
from stream_nb.features.text.hashing import absorb, feature_id
from stream_nb.features.text.repeats import Places, SeenSet, keep_distinct
from stream_nb.features.text.spacing import SHORTEST_GUESS
from stream_nb.features.text.workspace import Workspace
from stream_nb.native.intrinsics import CHUNK, copy_chunk
from stream_nb.native.jit import inlined, jit_helper, signed, unsigned

EDGE = ord(" ")  # stands before and after a word in its grams
CODE_BITS = 21
_CHUNK_CHARS = CHUNK // 4


class Scratch(NamedTuple):
    stream: Characters  # the words that give grams, with an EDGE between them
    owners: Places  # the word of each character of the stream, and then of each gram
    candidates: Ids


@inlined
def ngram_features(
    work: Workspace, scratch: Scratch, seen: SeenSet, words: int, guesses: int, ids: Ids, word_of: Ints
) -> int:
    """Write the document's distinct features to `ids`, and return their number.

    Unless `word_of` is empty, write there the word that each feature came from; for a pair, its second word.
    """
    hashes, candidates, with_spans = work.hashes, scratch.candidates, len(word_of) > 0
    for word in range(words + guesses):
        candidates[word] = feature_id(hashes[word], WORD)
    distinct = keep_distinct(candidates[: words + guesses], seen, ids)
    for index in range(distinct * with_spans):
        word_of[index] = seen.kept[index]
    streamed = _stream(work, seen.kept[:distinct], words, scratch, with_spans)

    pairs = max(words - 1, 0)
    for pair in range(pairs):
        candidates[pair] = feature_id(absorb(hashes[pair], np.uint64(PAIR)) + hashes[unsigned(pair + 1)], PAIR)
    grams = _grams(scratch.stream, scratch.owners, streamed, candidates[pairs:], with_spans)
    others = keep_distinct(candidates[: pairs + grams], seen, ids[distinct:])
    for index in range(others * with_spans):
        place = signed(seen.kept[index])
        word_of[unsigned(distinct + index)] = (
            place + 1 if place < pairs else signed(scratch.owners[unsigned(place - pairs)])
        )
    return distinct + others


@inlined
def _stream(work: Workspace, chosen: Places, words: int, scratch: Scratch, with_spans: bool) -> int:
    """Copy the chosen words into one stream, so that one loop can make all their grams. Return its size."""
    chars, stream = work.chars, scratch.stream
    stream[0] = EDGE
    size = signed(1)
    for word in chosen:
        begin = signed(work.begins[word])
        length = work.ends[word] - begin
        copy_chunk(stream, size, chars, begin)
        copy_chunk(stream, size + _CHUNK_CHARS, chars, begin + _CHUNK_CHARS)
        for index in range(2 * _CHUNK_CHARS, length):
            stream[unsigned(size + index)] = chars[unsigned(begin + index)]
        stream[unsigned(size + length)] = EDGE
        if with_spans:
            for index in range(size, size + length + 1):
                scratch.owners[index] = word
        # Symbols and ideographs give no grams. Longer guesses would only repeat those of the shortest.
        size += (length + 1) * (
            (chars[unsigned(begin)] & JOINS_LEFT != 0) & ((word < words) | (length == SHORTEST_GUESS))
        )
    return size


@inlined
def _grams(stream: Characters, owners: Places, size: int, ids: Ids, with_spans: bool) -> int:
    """Write the stream's 4-grams to `ids`, without accents or doubled letters, and return their number."""
    flags = np.uint32(0)
    for index in range(size):
        flags = np.uint32(flags | stream[index])
    if flags & MARK:
        size = _drop_accents(stream, owners, size)
    kept, doubled = signed(0), signed(LETTER)
    for index in range(size):
        character = signed(stream[index]) & (CODE | LETTER)
        stream[unsigned(kept)] = character & CODE
        if with_spans:
            owners[unsigned(kept)] = owners[index]
        kept += character != doubled
        doubled = character | LETTER
    # Hashing at every position lets the loop use vector instructions. Grams that span two words are dropped after.
    grams = max(kept - 3, 0)
    for index in range(grams):
        ids[index] = feature_id(absorb(_three(stream, index), np.uint64(GRAM)) + stream[unsigned(index + 3)], GRAM)
    count = signed(0)
    for index in range(grams):
        ids[unsigned(count)] = ids[index]
        if with_spans:
            owners[unsigned(count)] = owners[index + 1]
        count += (stream[unsigned(index + 1)] != EDGE) & (stream[unsigned(index + 2)] != EDGE)
    return count


@jit_helper
def _drop_accents(stream: Characters, owners: Places, size: int) -> int:
    kept = signed(0)
    for index in range(size):
        character = signed(stream[index])
        stream[unsigned(kept)], owners[unsigned(kept)] = character, owners[index]
        kept += not FIRST_ACCENT | MARK <= character & (CODE | MARK) <= LAST_ACCENT | MARK
    return kept


@jit_helper
def _three(stream: Characters, index: int) -> np.uint64:
    return np.uint64(
        signed(stream[unsigned(index)]) << 2 * CODE_BITS
        | signed(stream[unsigned(index + 1)]) << CODE_BITS
        | stream[unsigned(index + 2)]
    )
