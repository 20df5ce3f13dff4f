"""Finding the host of a link among folded characters."""

import numpy as np

from stream_nb.features.text.characters import CODE, JOINS_LEFT, LETTER, Characters
from stream_nb.features.text.keywords import is_keyword, keywords
from stream_nb.native.jit import jit_helper, unsigned

DOT, COLON, SLASH, HYPHEN, AT_SIGN, PLUS, DOLLAR = map(ord, ".:/-@+$")
LONGEST_HOST = 253
_IN_ADDRESS = np.array([32 < code < 127 and chr(code) not in '"<>[])|' for code in range(128)])
_ENDS_AUTHORITY = np.array([chr(code) in "/\\?#" for code in range(128)])
# With no scheme, "www." or path, only these endings tell a host from a missing space after a full stop.
FIRST_ENDINGS = "com net org edu gov info biz io co uk ru cn de fr br jp ly gg tv xyz"  # all that "unicode-1" knows
ENDINGS = f"""{FIRST_ENDINGS} app dev top club shop site online store link live vip icu cfd sbs buzz mobi example
    cc tk ml ga cf gq pw ws eu nl pl ca au ch cz kr tw hk vn ua kz ir za mx nz su рф"""
# On these hosts a link is an account or a channel, and the host says nothing.
ACCOUNT_HOSTS = """t.me telegram.me telegram.dog wa.me chat.whatsapp.com discord.gg m.me line.me linktr.ee
    paypal.me cash.app"""
# On these both say something: link shorteners, and sites whose pages belong to their users.
SHARED_HOSTS = """bit.ly tinyurl.com goo.gl is.gd cutt.ly rb.gy ow.ly rebrand.ly shorturl.at tiny.cc t.ly youtu.be
    forms.gle telegra.ph discord.com facebook.com fb.me instagram.com twitter.com x.com tiktok.com youtube.com vk.com
    reddit.com github.com twitch.tv onlyfans.com patreon.com linkedin.com snapchat.com medium.com"""
PATH_PREFIXES = "s c r u in add user invite channel joinchat"  # the name comes after these
_WWW, _FIRST_ENDINGS, _ENDINGS = map(keywords, ("www", FIRST_ENDINGS, ENDINGS))
_ACCOUNT_HOSTS, _SHARED_HOSTS, _PATH_PREFIXES = map(keywords, (ACCOUNT_HOSTS, SHARED_HOSTS, PATH_PREFIXES))


@jit_helper
def may_start_link(chars: Characters, word_end: int) -> bool:
    after, next_after = chars[unsigned(word_end)], chars[unsigned(word_end + 1)]
    return bool(
        (((after == DOT) | (after == HYPHEN)) & (next_after & JOINS_LEFT != 0))
        | ((after == COLON) & (next_after == SLASH))
    )


@jit_helper
def _in_address(character: int) -> bool:
    return bool((character & JOINS_LEFT != 0) | _IN_ADDRESS[min(character & CODE, 127)])


@jit_helper
def _ends_authority(character: int) -> bool:
    return bool(_ENDS_AUTHORITY[min(character & CODE, 127)])


@jit_helper
def find_link(chars: Characters, begin: int, word_end: int, as_seen: bool) -> tuple[int, int, int]:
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
            if chars[index - 1] & CODE == AT_SIGN:  # what came before is a user name, however much it looks like a host
                begin = index
    if chars[begin + 3] == DOT and chars[begin + 4] & JOINS_LEFT and is_keyword(chars, begin, begin + 3, _WWW):
        begin += 4
        is_link = True
    end = last_label = begin
    while chars[end] & JOINS_LEFT or (end > begin and _joins_labels(chars, end)):
        end += 1
        if chars[end - 1] == DOT:
            last_label = end
    if not is_link and last_label > begin:
        if as_seen:
            is_link = is_keyword(chars, last_label, end, _ENDINGS) or _has_path(chars, last_label, end)
        else:
            is_link = is_keyword(chars, last_label, end, _FIRST_ENDINGS)
    if not is_link or not 0 < end - begin <= LONGEST_HOST:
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


@jit_helper
def _has_path(chars: Characters, last_label: int, end: int) -> bool:
    """Return whether two or more letters end this host, and a path follows: t.me/x, but not 3.5/5."""
    letters = LETTER
    for index in range(last_label, end):
        letters &= chars[index]
    return bool(letters and end - last_label > 1 and _segment_end(chars, end) > end)


@jit_helper
def _segment_end(chars: Characters, slash: int) -> int:
    """Return the end of the name after this slash, or `slash` if there is no slash or no name."""
    if chars[slash] != SLASH:
        return slash
    end = first = slash + 1 + (chars[slash + 1] & CODE in (AT_SIGN, PLUS, DOLLAR))
    while chars[end] & JOINS_LEFT or (end > first and _joins_labels(chars, end)):
        end += 1
    return end if end > first else slash


@jit_helper
def account_end(chars: Characters, begin: int, end: int) -> tuple[int, bool]:
    """Return where the part of a link that names its owner ends, and whether the host is a word by itself too."""
    name_end = _segment_end(chars, end)
    shared = name_end > end and is_keyword(chars, begin, end, _SHARED_HOSTS)
    if name_end == end or not (shared or is_keyword(chars, begin, end, _ACCOUNT_HOSTS)):
        return end, False
    if is_keyword(chars, end + 1, name_end, _PATH_PREFIXES):
        name_end = _segment_end(chars, name_end)
    return name_end, shared
