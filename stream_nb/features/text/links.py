"""Finding the host of a link among folded characters."""

import numpy as np

from stream_nb.features.text.characters import CODE, JOINS_LEFT, LETTER, Characters
from stream_nb.native.jit import jit_helper, unsigned

DOT, COLON, SLASH, HYPHEN, AT_SIGN = map(ord, ".:/-@")
LONGEST_HOST = 253
_IN_ADDRESS = np.array([32 < code < 127 and chr(code) not in '"<>[])|' for code in range(128)])
_ENDS_AUTHORITY = np.array([chr(code) in "/\\?#" for code in range(128)])
_WWW = int.from_bytes(b"www")
# With no scheme or "www.", only these endings tell a host from a missing space after a full stop.
_ENDINGS = tuple(
    int.from_bytes(ending) for ending in b"com net org edu gov info biz io co uk ru cn de fr br jp ly gg tv xyz".split()
)


@jit_helper
def may_start_link(chars: Characters, word_end: int) -> bool:
    after, next_after = chars[unsigned(word_end)], chars[unsigned(word_end + 1)]
    return bool(
        (((after == DOT) | (after == HYPHEN)) & (next_after & JOINS_LEFT != 0))
        | ((after == COLON) & (next_after == SLASH))
    )


@jit_helper
def _packed(chars: Characters, begin: int, end: int) -> int:
    """Return up to four ASCII characters as one number, or 0 for anything else."""
    packed = 0
    for index in range(begin, end):
        if index - begin == 4 or chars[index] & CODE > 127:
            return 0
        packed = packed << 8 | chars[index] & CODE
    return packed


@jit_helper
def _in_address(character: int) -> bool:
    return bool((character & JOINS_LEFT != 0) | _IN_ADDRESS[min(character & CODE, 127)])


@jit_helper
def _ends_authority(character: int) -> bool:
    return bool(_ENDS_AUTHORITY[min(character & CODE, 127)])


@jit_helper
def find_link(chars: Characters, begin: int, word_end: int) -> tuple[int, int, int]:
    """Return where the host begins, where it ends and where the link ends, for a link that starts at this word.

    If there is none, the host is empty, and the third number is where the search for links can resume.
    """
    is_link = chars[word_end] == COLON
    if is_link:
        if chars[word_end + 2] != SLASH or not chars[begin] & LETTER:
            return begin, begin, word_end
        begin = index = word_end + 3
        while _in_address(chars[index]) and not _ends_authority(chars[index]):
            index += 1
            if chars[index - 1] == AT_SIGN:  # what came before is a user name, however much it looks like a host
                begin = index
    if _packed(chars, begin, begin + 3) == _WWW and chars[begin + 3] == DOT and chars[begin + 4] & JOINS_LEFT:
        begin += 4
        is_link = True
    end = last_label = begin
    while chars[end] & JOINS_LEFT or (end > begin and _joins_labels(chars, end)):
        end += 1
        if chars[end - 1] == DOT:
            last_label = end
    known_ending = last_label > begin and _packed(chars, last_label, end) in _ENDINGS
    if not (is_link or known_ending) or not 0 < end - begin <= LONGEST_HOST:
        return begin, begin, word_end if chars[word_end] == COLON else end
    link_end = end
    if _ends_authority(chars[end]) or (chars[end] == COLON and 48 <= chars[end + 1] & CODE <= 57):
        while _in_address(chars[link_end]):
            link_end += 1
    return begin, end, link_end


@jit_helper
def _joins_labels(chars: Characters, index: int) -> bool:
    following = index + 2 if chars[index] == chars[index + 1] == HYPHEN else index + 1  # as in xn--
    return bool((chars[index] == DOT or chars[index] == HYPHEN) and chars[following] & JOINS_LEFT)
