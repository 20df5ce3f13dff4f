"""Putting text under a bidi override into the order in which it is read. Real Arabic and Hebrew need none."""

from stream_nb.features.text.characters import JOINS_LEFT, LETTER, MARK, Characters
from stream_nb.features.text.editing import SPACE, code_at, reverse
from stream_nb.native.jit import jit_helper, signed
from stream_nb.native.pystrings import Text, code_point

# Unicode's names: left-to-right and right-to-left embedding, override and isolate, and the two that end them.
LRE, RLE, PDF, LRO, RLO = range(0x202A, 0x202F)
LRI, RLI, FSI, PDI = range(0x2066, 0x206A)
DEEPEST = 16  # nested spans that are followed; each costs a pass over its text
_LINE_BREAKS = 0x0A, 0x0D, 0x85, 0x2029


@jit_helper
def apply_overrides(text: Text, chars: Characters, origins: Characters, stack: Characters, size: int) -> int:
    """Reorder each span that bidi controls enclose, remove the controls, and return the new size.

    `stack` holds two numbers for each open span: where it begins, and its control.
    """
    kept = depth = signed(0)
    for index in range(size + 1):
        code, remaining = code_at(chars, index), depth
        is_control = LRE <= code <= RLO or LRI <= code <= PDI
        if index == size or (code == SPACE and signed(code_point(text, signed(origins[index]))) in _LINE_BREAKS):
            remaining = 0
        elif code in (PDF, PDI):
            remaining = max(depth - 1, 0)
        elif is_control:
            if depth < DEEPEST:
                stack[2 * depth], stack[2 * depth + 1] = kept, code
            depth = remaining = depth + 1
        for level in range(min(depth, DEEPEST) - 1, remaining - 1, -1):
            begin, control = signed(stack[2 * level]), stack[2 * level + 1]
            if (control == RLO) != (level > 0 and stack[2 * level - 1] == RLO):
                _reverse_letters(chars, origins, begin, kept)
            if control in (LRO, RLO):
                _reverse_right_to_left(chars, origins, begin, kept)
        depth = remaining
        if index < size and not is_control:
            chars[kept], origins[kept] = chars[index], origins[index]
            kept += 1
    return kept


@jit_helper
def _reverse_letters(chars: Characters, origins: Characters, begin: int, end: int) -> None:
    """Reverse a span, but keep a letter's marks, and the parts of one code point, in their order."""
    first = begin
    for index in range(begin + 1, end + 1):
        if index == end or not (chars[index] & MARK or origins[index] == origins[index - 1]):
            reverse(chars, origins, first, index)
            first = index
    reverse(chars, origins, begin, end)


@jit_helper
def _reverse_right_to_left(chars: Characters, origins: Characters, begin: int, end: int) -> None:
    """Reverse each run of Arabic or Hebrew words, which a reader takes from the right whatever the override."""
    first = last = signed(-1)
    for index in range(begin, end + 1):
        if index < end and chars[index] & LETTER and 0x590 <= code_at(chars, index) < 0x900:
            first, last = index if first < 0 else first, index + 1
        elif index < end and chars[index] & MARK:
            last += last == index
        elif first >= 0 and (index == end or chars[index] & JOINS_LEFT):
            _reverse_letters(chars, origins, first, last)
            first = -1
