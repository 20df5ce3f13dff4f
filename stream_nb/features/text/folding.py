"""First pass: one document's code points become characters, without markup, stacked accents or look-alikes."""

import numpy as np

from stream_nb.features.text.bidi import apply_overrides
from stream_nb.features.text.characters import (
    ACCENT_BASES,
    CASED,
    CODE,
    EXPANDS,
    FIRST_ACCENT,
    JOINS_LEFT,
    JOINS_RIGHT,
    LAST_ACCENT,
    LATIN,
    MARK,
    OTHER_CASED,
    SPECIAL,
    UPPER,
    Characters,
    Tables,
)
from stream_nb.features.text.editing import append, folded_length
from stream_nb.features.text.markup import next_markup, strip_markup
from stream_nb.features.text.regional import read_indicators
from stream_nb.native.intrinsics import BLOCK, flagged, trailing_zeros
from stream_nb.native.jit import inlined, jit_helper, signed, unsigned
from stream_nb.native.pystrings import Text, code_point

RUN = 128  # code points folded at once by a fast loop, which is redone slowly if any of them expands
NONE, REAL, DECORATION = range(3)


@inlined
def fold(
    text: Text, tables: Tables, chars: Characters, origins: Characters, spare: Characters, room: int, as_seen: bool
) -> int:
    """Fold `text` into `chars`, with each one's position in `origins`. Return their number, or -1 if over `room`."""
    size = signed(0)
    seen = 0
    for start in range(0, text.length, RUN):
        length = min(RUN, text.length - start)
        flags = np.uint32(0)
        for offset in range(length):
            character = tables.characters[code_point(text, start + offset)]
            chars[unsigned(size + offset)] = character
            flags = np.uint32(flags | character)
        if flags & EXPANDS:
            size, expanded_flags = _expand(text, start, start + length, tables, chars, origins, size, room)
            if size < 0:
                return -1
            seen |= expanded_flags
        else:
            for offset in range(RUN):
                origins[unsigned(size + offset)] = start + offset
            size += length
            seen |= int(flags)
    chars[size] = 0
    first, ahead = next_markup(chars, signed(0), size, seen & SPECIAL != 0) if as_seen else (size, 0)
    if first < size:
        size, decoded_flags = strip_markup(tables, chars, origins, spare, first, ahead, size)
        chars[size] = 0
        seen |= decoded_flags
        if decoded_flags & SPECIAL:
            read_indicators(text, tables, chars, origins, size)
            size = apply_overrides(text, chars, origins, spare, size)
            chars[size] = 0
            seen |= LATIN
    if seen & MARK:
        size = _strip_decoration(tables, chars, origins, size)
        chars[size] = 0
    if seen & CASED == CASED and _any_word_mixed(chars, size):
        _unmask_look_alikes(tables, chars, size)
    return size


@jit_helper
def _expand(
    text: Text,
    start: int,
    stop: int,
    tables: Tables,
    chars: Characters,
    origins: Characters,
    size: int,
    room: int,
) -> tuple[int, int]:
    """Fold a run in which code points may give no character, several, or a mark. Return the size and all flags."""
    seen = 0
    for place in range(start, stop):
        character = signed(tables.characters[code_point(text, place)])
        if not character & EXPANDS:  # as `append` does, without the call
            chars[unsigned(size)], origins[unsigned(size)] = character, place
            size, seen = size + 1, seen | character
        elif size + folded_length(character) + text.length - place > room:
            return -1, seen
        else:
            size, flags = append(character, place, tables, chars, origins, size)
            seen |= flags
    return size, seen


@jit_helper
def _word_end(chars: Characters, begin: int) -> int:
    end = begin + 1
    while chars[unsigned(end - 1)] & JOINS_RIGHT and chars[unsigned(end)] & JOINS_LEFT:
        end += 1
    return end


@jit_helper
def _accents(tables: Tables, chars: Characters, begin: int, end: int) -> int:
    """Return whether a word's accents are NONE, REAL, or DECORATION: a kind or number that no language writes."""
    verdict = NONE
    base = stacked = 0
    for index in range(begin, end):
        if not chars[index] & MARK:
            base, stacked = chars[index], 0
        elif base & CASED:
            stacked += 1
            letter, mark = base & CODE, chars[index] & CODE
            if not (
                stacked <= (2 if base & LATIN else 3)  # Vietnamese stacks two, and ancient Greek three
                and letter < ACCENT_BASES
                and FIRST_ACCENT <= mark <= LAST_ACCENT
                and tables.real_accents[letter, mark - FIRST_ACCENT]
            ):
                return DECORATION
            verdict = REAL
    return verdict


@jit_helper
def _next_marked_word(chars: Characters, start: int, size: int) -> int:
    """Return where the next word with a mark begins, or `size` if there is none."""
    for base in range(start, size, BLOCK):
        marks = flagged(chars, base, MARK)
        if marks:
            begin = min(base + trailing_zeros(marks), size)
            while begin > start and chars[unsigned(begin - 1)] & JOINS_RIGHT and chars[unsigned(begin)] & JOINS_LEFT:
                begin -= 1
            return begin
    return size


@jit_helper
def _strip_decoration(tables: Tables, chars: Characters, origins: Characters, size: int) -> int:
    """Remove the accents of decorated words, and return the new size.

    Words with real accents lose them too, unless they outnumber the decorated ones.
    """
    kept = real = decorated_words = signed(0)
    begin = _next_marked_word(chars, signed(0), size)
    while begin < size:
        end = _word_end(chars, begin)
        accents = _accents(tables, chars, begin, end)
        real += accents == REAL
        decorated_words += accents == DECORATION
        begin = _next_marked_word(chars, end, size)
    if not decorated_words:
        return size
    begin = signed(0)
    while begin < size:
        end = _word_end(chars, begin)
        decorated = _accents(tables, chars, begin, end) >= (DECORATION if real > decorated_words else REAL)
        for index in range(begin, end):
            if not (decorated and chars[index] & MARK):
                chars[kept] = chars[index]
                origins[kept] = origins[index]
                kept += 1
        begin = end
    return kept


@jit_helper
def _twin(tables: Tables, character: int) -> int:
    code = character & CODE
    return int(tables.twins[1 if character & UPPER else 0, code]) if code < tables.twins.shape[1] else 0


@jit_helper
def _scripts(tables: Tables, chars: Characters, begin: int, end: int) -> tuple[int, int]:
    """Return the script flags of all of a word's letters, and of those that have no look-alike in another script."""
    present = unambiguous = 0
    for index in range(begin, end):
        present |= chars[index] & CASED
        if not _twin(tables, chars[index]):
            unambiguous |= chars[index] & CASED
    return present, unambiguous


@jit_helper
def _any_word_mixed(chars: Characters, size: int) -> bool:
    scripts = previous = signed(0)
    for index in range(size):
        character = signed(chars[index])
        scripts = scripts * (previous >> 1 & character & JOINS_LEFT != 0) | character & CASED
        if scripts == CASED:
            return True
        previous = character
    return False


@jit_helper
def _unmask_look_alikes(tables: Tables, chars: Characters, size: int) -> None:
    """Rewrite each mixed-script word in one script: that of its unambiguous letters, else that of most words."""
    latin_margin = 0
    begin = signed(0)
    while begin < size:
        end = _word_end(chars, begin)
        unambiguous = _scripts(tables, chars, begin, end)[1]
        latin_margin += (unambiguous == LATIN) - (unambiguous == OTHER_CASED)
        begin = end
    begin = signed(0)
    while begin < size:
        end = _word_end(chars, begin)
        present, unambiguous = _scripts(tables, chars, begin, end)
        script = LATIN if unambiguous & LATIN or (not unambiguous and latin_margin >= 0) else OTHER_CASED
        # In a Latin text with disguised words, a word made wholly of look-alikes is a disguise too.
        if present == CASED or (not unambiguous and latin_margin > 0):
            for index in range(begin, end):
                if chars[index] & CASED & ~script and _twin(tables, chars[index]):
                    chars[index] = _twin(tables, chars[index])
        begin = end
