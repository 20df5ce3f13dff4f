"""Recognising HTML and BBCode tags. `a < b`, `<ada@example.com>` and `<grin>` are none."""

import numpy as np

from stream_nb.features.text.characters import JOINS_LEFT, LETTER, Characters
from stream_nb.features.text.editing import SPACE, code_at, digit_value, move, reverse
from stream_nb.features.text.keywords import find_keyword, is_keyword, key_of, keywords
from stream_nb.native.intrinsics import BLOCK as BLOCK_SIZE
from stream_nb.native.intrinsics import matching, trailing_zeros
from stream_nb.native.jit import inlined, jit_helper, signed

# What a tag does to the text: nothing, part its two sides, or hide all up to its closing tag.
NO_TAG, INLINE, BLOCK, HIDING = range(4)

INLINE_TAGS = """a abbr acronym b bdi bdo big blink cite code data del dfn em font i img ins kbd label mark nobr q s
    samp small span strike strong sub sup time tt u var wbr"""
BLOCK_TAGS = """address area article aside base blockquote body br button caption center col colgroup dd details dir div
    dl doctype dt embed fieldset figcaption figure footer form frame frameset h1 h2 h3 h4 h5 h6 head header hr html
    iframe input legend li link main map marquee menu meta nav noframes noscript object ol option p param pre section
    select summary table tbody td textarea tfoot th thead title tr ul xml"""
HIDING_TAGS = "script style"
INLINE_BBCODE = "b i u s strike color size font url email sub sup highlight spoiler"
BLOCK_BBCODE = "quote code center left right list li img table tr td"
_KINDS = {INLINE: INLINE_TAGS, BLOCK: BLOCK_TAGS, HIDING: HIDING_TAGS}
_HTML = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_HTML_KINDS = np.array([*map(_HTML.get, sorted(_HTML, key=key_of)), NO_TAG])  # the last is for an unknown name
_HTML_NAMES, _HIDING, _INLINE_BB, _BLOCK_BB = map(keywords, (_HTML, HIDING_TAGS, INLINE_BBCODE, BLOCK_BBCODE))
LESS, GREATER, OPEN, CLOSE, SLASH, EQUALS, BANG, QUERY, HYPHEN, COLON, QUOTE, APOSTROPHE = map(ord, "<>[]/=!?-:\"'")
MOST_QUOTED_BRACKETS = 4  # "<" inside one tag's values; the limit keeps the search for tags linear
LONGEST_SPLIT_WORD = 32


@inlined
def _name_end(chars: Characters, index: int) -> int:
    """Return the end of the name at `index`: an ASCII letter, then any letters, digits, hyphens and colons."""
    if 10 <= digit_value(code_at(chars, index)) < 36:
        while digit_value(code_at(chars, index)) < 36 or code_at(chars, index) in (HYPHEN, COLON):
            index += 1
    return index


@inlined
def _after_spaces(chars: Characters, index: int) -> int:
    while chars[index] == SPACE:
        index += 1
    return index


@inlined
def _closing_bracket(chars: Characters, index: int, size: int) -> int:
    """Return the position of the ">" that ends these attributes, or -1."""
    quote = previous = brackets = signed(0)
    for position in range(index, size):
        code = code_at(chars, position)
        if code == LESS:
            brackets += 1
            if not quote or brackets > MOST_QUOTED_BRACKETS:
                break
        elif quote:
            quote *= code != quote
        elif code == GREATER:
            return position
        elif previous == EQUALS and code in (QUOTE, APOSTROPHE):
            quote = code
        previous = previous if code == SPACE else code
    return -1


@inlined
def html_tag(chars: Characters, start: int, size: int, after_word: bool) -> tuple[int, int]:
    """Return the kind and the end of the tag that starts with this "<"."""
    name = start + 1 + (code_at(chars, start + 1) in (SLASH, BANG, QUERY))
    name_end = _name_end(chars, name)
    rest = _after_spaces(chars, name_end)
    self_closing = code_at(chars, rest) == SLASH
    bare = code_at(chars, rest + self_closing) == GREATER
    if name_end == name or (rest == name_end and not bare):
        return NO_TAG, start
    end = _closing_bracket(chars, rest, size) + 1
    if not end:
        return NO_TAG, start
    closing, known = name > start + 1, _HTML_KINDS[find_keyword(chars, name, name_end, _HTML_NAMES)]
    if known >= BLOCK:
        return BLOCK if closing else signed(known), end
    if bare:
        splits_word = after_word and (chars[end] & JOINS_LEFT != 0 or code_at(chars, end) == LESS)
        is_tag = closing or self_closing or splits_word or known == INLINE
    else:  # "x<a and b>y" has no attribute with a value
        attribute_end = _name_end(chars, rest)
        is_tag = attribute_end > rest and code_at(chars, _after_spaces(chars, attribute_end)) == EQUALS
    return (INLINE, end) if is_tag else (NO_TAG, start)


@inlined
def starts_comment(chars: Characters, start: int) -> bool:
    return code_at(chars, start + 1) == BANG and chars[start + 2] == HYPHEN and chars[start + 3] == HYPHEN


@jit_helper
def comment_end(chars: Characters, start: int, size: int) -> int:
    """Return the position after the next "-->", or -1."""
    for index in range(start + 4, size):
        if code_at(chars, index) == GREATER and chars[index - 1] == HYPHEN and chars[index - 2] == HYPHEN:
            return index + 1
    return -1


@jit_helper
def hidden_end(chars: Characters, start: int, size: int) -> int:
    """Return the position of the next tag that closes a script or a style sheet, or -1."""
    for index in range(start, size):
        closes = code_at(chars, index) == LESS and chars[index + 1] == SLASH
        if closes and is_keyword(chars, index + 2, _name_end(chars, index + 2), _HIDING):
            return index
    return -1


@jit_helper
def closes_bbcode(chars: Characters, start: int, size: int) -> int:
    """Return the position of the next "[/", or `size`. With none, "[i]" is more likely an index than a tag."""
    while start < size and not (code_at(chars, start) == OPEN and chars[start + 1] == SLASH):
        start += 1
    return start


@jit_helper
def bbcode_tag(chars: Characters, start: int, size: int) -> tuple[int, int]:
    """Return the kind and the end of the tag that starts with this "["."""
    name = start + 1 + (chars[start + 1] == SLASH)
    end = name_end = _name_end(chars, name)
    if code_at(chars, end) == EQUALS:
        while end < size and code_at(chars, end) not in (OPEN, CLOSE):
            end += 1
    if code_at(chars, end) == CLOSE:
        if is_keyword(chars, name, name_end, _INLINE_BB):
            return INLINE, end + 1
        if is_keyword(chars, name, name_end, _BLOCK_BB):
            return BLOCK, end + 1
    return NO_TAG, start


@inlined
def keep_addresses(chars: Characters, origins: Characters, kept: int, start: int, end: int) -> int:
    """Append each address in a tag's values to the text so far, which ends at `kept`, and return its new end.

    If the tag is inside a word, the addresses go before that word.
    """
    word, first, index = kept, kept, start + 3
    while index < end - 3:
        colons = matching(chars, index, -1, COLON)
        index += trailing_zeros(colons) if colons else BLOCK_SIZE - 1
        if colons and index < end - 3 and chars[index + 1] == SLASH and chars[index + 2] == SLASH:
            begin = index
            while begin > max(kept, start + 2) and chars[begin - 1] & LETTER:
                begin -= 1
            while index < end - 1 and code_at(chars, index) not in (SPACE, QUOTE, APOSTROPHE):
                index += 1
            if kept == first:
                chars[kept], origins[kept] = SPACE, origins[begin]
                kept += 1
            kept = move(chars, origins, kept, begin, index)
            chars[kept], origins[kept] = SPACE, origins[index]
            kept += 1
        index += 1
    while kept > first and word > max(first - LONGEST_SPLIT_WORD, 0) and chars[word - 1] & JOINS_LEFT:
        word -= 1
    if word < first:  # three reversals swap the word and the addresses
        reverse(chars, origins, word, first)
        reverse(chars, origins, first, kept)
        reverse(chars, origins, word, kept)
    return kept
