"""Removing markup from folded characters, in place, to leave what a reader would see."""

from stream_nb.features.text import tags
from stream_nb.features.text.characters import CODE, JOINS_LEFT, SPECIAL, Characters, Tables
from stream_nb.features.text.editing import SPACE, append, code_at, folded_length, move
from stream_nb.features.text.emphasis import DELETED, opens_emphasis, run_end
from stream_nb.features.text.escapes import punycode, reference
from stream_nb.features.text.leetspeak import AT_SIGN, DOLLAR, symbol_as_letter
from stream_nb.native.intrinsics import BLOCK, flagged, matching, trailing_zeros
from stream_nb.native.jit import inlined, jit_helper, signed

_AMPERSAND, _X, _N = map(ord, "&xn")
_STRIDE = BLOCK - 3  # blocks overlap, so that "xn--" lies whole in one


@inlined
def next_markup(chars: Characters, start: int, size: int, any_special: bool) -> tuple[int, int]:
    """Return the position of the next SPECIAL character or "xn--", or `size`; and a bit for each in the block from it.

    The highest set bit is no find: it stands where that block ends.
    """
    for base in range(start, size, _STRIDE):
        found = flagged(chars, base, SPECIAL) if any_special else 0
        hyphens = matching(chars, base, -1, tags.HYPHEN)
        if hyphens & hyphens >> 1:
            xn = matching(chars, base, CODE, _X) & matching(chars, base, CODE, _N) >> 1
            found |= xn & hyphens >> 2 & hyphens >> 3
        found &= (1 << _STRIDE) - 1
        if found:
            return min(base + trailing_zeros(found), size), (found | 1 << _STRIDE) >> trailing_zeros(found)
    return size, 0


@inlined
def _advance(chars: Characters, index: int, ahead: int, start: int, size: int) -> tuple[int, int]:
    """Return what `next_markup` gives from `start`, if possible from what it gave for `index`."""
    ahead = ahead >> (start - index) if start - index < _STRIDE else 0
    if ahead & (ahead - 1):
        return min(start + trailing_zeros(ahead), size), ahead >> trailing_zeros(ahead)
    return next_markup(chars, start + trailing_zeros(ahead) if ahead else start, size, True)


@jit_helper
def strip_markup(
    tables: Tables, chars: Characters, origins: Characters, spare: Characters, index: int, ahead: int, size: int
) -> tuple[int, int]:
    """Remove tags and emphasis, and decode escapes, from the find of `next_markup` on.

    Return the new size, and flags: those of decoded characters, and SPECIAL if a bidi control or a regional indicator
    is left. The result is never longer than what has been read, so it overwrites nothing that is still to come.
    """
    kept = read = index
    seen, bbcode_closer = signed(0), signed(-1)
    comments_close = scripts_close = True  # a search that has failed once is not repeated
    while index < size:
        kept = move(chars, origins, kept, read, index)
        read, resume = index, index + 1
        code, place, kind = code_at(chars, index), signed(origins[index]), signed(tags.NO_TAG)
        after_word = kept > 0 and chars[kept - 1] & JOINS_LEFT != 0
        if chars[index] == DELETED:
            read += 1
        elif code == tags.LESS and tags.starts_comment(chars, index):
            end = tags.comment_end(chars, index, size) if comments_close else -1
            comments_close = end >= 0
            if comments_close and end - index < size:  # nobody sends only a comment to where it would be hidden
                read = end
        elif code == tags.LESS:
            kind, read = tags.html_tag(chars, index, size, after_word)
        elif code == tags.OPEN:
            kind, read = tags.bbcode_tag(chars, index, size)
            if kind and bbcode_closer < index:
                bbcode_closer = tags.closes_bbcode(chars, index, size)
            if bbcode_closer == size:
                kind, read = tags.NO_TAG, index
        elif code == _AMPERSAND:
            decoded, end = reference(chars, index)
            character = signed(tables.characters[decoded])
            if decoded and folded_length(character) <= end - index:
                kept, flags = append(character, place, tables, chars, origins, kept)
                seen, read = seen | (flags if decoded >= 128 else flags & ~SPECIAL), end
        elif code == _X:
            length, end = punycode(chars, index, spare)
            room = end - index
            for decoded in spare[:length]:
                room -= folded_length(signed(tables.characters[decoded]))
            if length and room >= 0 and not after_word:
                last_place, read = signed(origins[end - 1]), end
                for number in range(length):
                    character = signed(tables.characters[spare[number]])
                    origin = last_place if number == length - 1 else place
                    kept, flags = append(character, origin, tables, chars, origins, kept)
                    seen |= flags
        elif code in (AT_SIGN, DOLLAR):
            letter = symbol_as_letter(chars, kept, index) if after_word else 0
            if letter:
                chars[index] = letter
        elif code < 128:
            resume = run_end(chars, index)
            if opens_emphasis(chars, kept, index, resume, size):
                read = resume
        else:
            seen |= SPECIAL
        if kind:
            if kind != tags.INLINE:
                chars[kept], origins[kept] = SPACE, place
                kept += 1
            kept = tags.keep_addresses(chars, origins, kept, index, read)
            if kind == tags.HIDING and scripts_close:
                end = tags.hidden_end(chars, read, size)
                scripts_close, read = end >= 0, max(end, read)
        index, ahead = _advance(chars, index, ahead, max(read, resume), size)
    return move(chars, origins, kept, read, size), seen
