"""The `unicode` tokenizer in plain Python: the definition that the kernels of stream_nb/features/text must match.

It shares only Unicode data and lists of names with them.
Read from `words` and `features` down. docs/text.md has examples of each rule.
"""

import re
from itertools import groupby, pairwise

from stream_nb.features.text import characters as c
from stream_nb.features.text import leetspeak, links
from tests.reference.as_seen import as_seen
from tests.reference.characters import (
    ACCENT,
    CASED,
    IN_WORD,
    LATIN,
    LETTER,
    MARK,
    OTHER_CASED,
    TABLES,
    TOKEN,
    UNSPACED,
    fold,
    starts_with,
)


def words(text):
    """The text's words, followed by the guesses at words within run-on spaced letters."""
    found, guesses = read(text)
    return found + guesses


def features(text):
    """The sets of words, of pairs of adjacent words, and of 4-grams."""
    found, guesses = read(text)
    grams = set()
    for word in found + [guess for guess in guesses if len(guess) == 4]:
        if starts_with(IN_WORD, word) and not ("/" in word and word.split("/")[0] in links.ACCOUNT_HOSTS.split()):
            bare = re.sub(f"([{LETTER}])\\1+", r"\1", re.sub(f"[{ACCENT}]", "", word))
            grams |= {f" {bare} "[start : start + 4] for start in range(len(bare) - 1)}
    return set(found + guesses), set(pairwise(found)), grams


def read(text):
    text = unmask_look_alikes(strip_decoration(as_seen(text, fold(text))))
    tokens, found = list(TOKEN.finditer(text)), []
    index = no_link_before = no_spacing_before = leet_words = 0
    after_currency, run_ons = set(), []
    enough = 12
    while index < len(tokens):
        token, stop = tokens[index], index + 1
        link = []
        if token.end() >= no_link_before:
            link, no_link_before = link_at(text, token)
        if link:
            found += link
            stop = sum(other.start() < no_link_before for other in tokens)
        elif starts_with(UNSPACED, token[0]):  # overlapping pairs; a lone letter stands for itself
            previous = tokens[index - 1]
            if index and previous.end() == token.start() and starts_with(UNSPACED, previous[0]):
                found.append(previous[0] + token[0])
            elif not starts_with(UNSPACED, text[token.end() :]):
                found.append(token[0])
        else:
            word, run = token[0], spaced_run(text, tokens[index:]) if index >= no_spacing_before else []
            is_number = run and text[token.end()] != " " and not starts_with(LETTER, token[0])  # 1.2.3 is not 123
            if not is_number and sum(spacing_score(text, letter) for letter in run) >= enough:
                word = "".join(letter[0] for letter in run)
                run_ons += [len(found)] * runs_on(text, run)
                stop, enough = index + len(run), 1  # once a text spaces its letters, short words are spaced too
            else:
                no_spacing_before = max(no_spacing_before, index + len(run) - 1)
            if text[: token.start()].endswith(tuple("$£€¥")):
                after_currency.add(len(found))
            evident = may_be_leetspeak(word) and is_evident_leetspeak(word)
            found.append(unstretch(respell(word) if evident else word))
            leet_words += evident
        index = stop
    if 8 * leet_words >= len(found):
        for number, word in enumerate(found):
            is_amount = re.fullmatch("[0-9]{2,}[^0-9]+", word) or (number in after_currency and word[0].isdigit())
            if may_be_leetspeak(word) and (is_evident_leetspeak(word) or not is_amount):
                found[number] = unstretch(respell(word))
    return found, [guess for number in run_ons for guess in substrings(found[number])]


# Stacked accents.


def pieces(folded):
    """The characters, as a list for each token and for each character between tokens."""
    return [folded[m.start() : m.end()] for m in re.finditer(f"{TOKEN.pattern}|(?s:.)", "".join(folded))]


def accents_of(word):
    """Whether the accents are "none", "real", or "decoration": of a kind or number that no language writes."""
    accented = re.findall(f"([{CASED}])([{MARK}]+)", "".join(word))
    for letter, marks in accented:
        written = [
            ord(letter) < c.ACCENT_BASES
            and starts_with(ACCENT, mark)
            and TABLES.real_accents[ord(letter), ord(mark) - c.FIRST_ACCENT]
            for mark in marks
        ]
        if not all(written) or len(marks) > (2 if starts_with(LATIN, letter) else 3):
            return "decoration"
    return "real" if accented else "none"


def strip_decoration(folded):
    """Decorated words lose their marks. So do those with real accents, unless they outnumber the decorated ones."""
    parts = pieces(folded)
    kinds = list(map(accents_of, parts))
    stripped = {"decoration", "real"} if 0 < kinds.count("real") <= kinds.count("decoration") else {"decoration"}
    return [
        [character for character in part if not (kind in stripped and starts_with(MARK, character))]
        for part, kind in zip(parts, kinds, strict=True)
    ]


# Look-alikes.


def twin(character):
    code = TABLES.twins[int(character.upper_case), ord(character)] & c.CODE if ord(character) < 0x10000 else 0
    return chr(code) if code else None


def scripts(word):
    return {script for script in (LATIN, OTHER_CASED) for letter in word if starts_with(script, letter)}


def unmask_look_alikes(parts):
    """If any word mixes scripts, write each such word in the script of its unambiguous letters, else of most words."""
    if all(len(scripts(part)) < 2 for part in parts):
        return "".join(map("".join, parts))
    unambiguous = [scripts([letter for letter in part if not twin(letter)]) for part in parts]
    latin_margin = unambiguous.count({LATIN}) - unambiguous.count({OTHER_CASED})
    text = ""
    for part, own in zip(parts, unambiguous, strict=True):
        foreign = OTHER_CASED if LATIN in own or (not own and latin_margin >= 0) else LATIN
        disguised = len(scripts(part)) == 2 or (not own and latin_margin > 0)
        text += "".join((disguised and starts_with(foreign, letter) and twin(letter)) or letter for letter in part)
    return text


# Links.

ADDRESS = rf'(?:(?!["<>\[\])|])[!-~{IN_WORD}])'
USER_NAME = re.compile(rf"(?:(?:(?![/\\?#]){ADDRESS})*@)?")
HOST = re.compile(rf"(www\.(?=[{IN_WORD}]))?((?:[{IN_WORD}]+(?:(?:--|[.-])[{IN_WORD}]+)*)?)")
SEGMENT = re.compile(rf"/[@+$]?[{IN_WORD}]+(?:(?:--|[.-])[{IN_WORD}]+)*")
PATH = re.compile(rf"(?:(?=[/\\?#]|:[0-9]){ADDRESS}*)?")


def link_at(text, token):
    """The words of a link that starts with this token, if one does; and where the link or the search ends."""
    start, after = token.start(), text[token.end() :]
    has_scheme = after.startswith("://") and starts_with(LETTER, token[0])
    if has_scheme:
        start = USER_NAME.match(text, token.end() + 3).end()
    elif not (starts_with(IN_WORD, token[0]) and re.match(f"[.-][{IN_WORD}]", after)):
        return [], token.end()
    match = HOST.match(text, start)
    www, host = match.groups()
    ending, first = host.rpartition(".")[2], SEGMENT.match(text, match.end())
    looks_like_host = ending in links.ENDINGS.split() or (first and re.fullmatch(f"[{LETTER}]{{2,}}", ending))
    if (has_scheme or www or ("." in host and looks_like_host)) and 0 < len(host) <= 253:
        found = [host]
        if first and host in f"{links.ACCOUNT_HOSTS} {links.SHARED_HOSTS}".split():
            second = first[0][1:] in links.PATH_PREFIXES.split() and SEGMENT.match(text, first.end())
            found = [host] * (host in links.SHARED_HOSTS.split()) + [text[match.start(2) : (second or first).end()]]
        return found, PATH.match(text, match.end()).end()
    return [], token.end() if has_scheme else match.end()


# Spaced and stretched letters.


def spacing_score(text, token):
    """How unlikely this token is as a word by itself; 0 if it is not a lone letter or digit."""
    if text[: token.start()].endswith(("'", "’")):
        return 0
    rules = {f"[{CASED}][{MARK}]{{1,2}}": 2, f"(?![aeiouy])[{LATIN}]": 5, f"[{LETTER}]": 3, f"[{IN_WORD}]": 2}
    return next((score for pattern, score in rules.items() if re.fullmatch(pattern, token[0])), 0)


def spaced_run(text, tokens):
    """The evenly spaced lone letters that these tokens start with, if there are two or more."""
    run, gap = tokens[:1], text[tokens[0].end() :][:1]
    if len(tokens) < 2 or not spacing_score(text, tokens[0]) or gap not in " .-/,·•*":
        return []
    width = tokens[1].start() - tokens[0].end()
    for before, token in pairwise(tokens):
        between = text[before.end() : token.start()]
        if not spacing_score(text, token) or not between.startswith(gap):
            break
        if len(between) < width and len(run) == 2:  # the first gap was one between words
            return []
        if len(between) != width or not between.endswith(gap):
            break
        run.append(token)
    return run if len(run) > 1 else []


def runs_on(text, run):
    """Whether the letters are many, with no wider gap beside them to show where words end."""
    gap, width = text[run[0].end()], run[1].start() - run[0].end()
    sides = text[: run[0].start()][::-1], text[run[-1].end() :]
    return len(run) >= 12 and not any(side[:1] == side[width : width + 1] == gap for side in sides)


def substrings(word):
    return [word[start:end] for start in range(len(word)) for end in range(start + 4, min(start + 8, len(word)) + 1)]


def unstretch(word):
    """Three or more of a letter become one, but a word of nothing else keeps three."""
    runs = ["".join(run) for _, run in groupby(word)]
    kept = 3 if len(runs) == 1 else 1
    return "".join(run[:kept] if len(run) >= 3 and starts_with(LETTER, run) else run for run in runs)


# Leetspeak.


def may_be_leetspeak(word):
    letters_and_digits = re.fullmatch(f"[{LATIN}{MARK}013457]+", word) and re.search("[0-9]", word)
    return (
        bool(letters_and_digits) and not re.search("^[0-9]+$|[0-9]{5}", word) and word not in leetspeak.ORDINARY.split()
    )


def is_evident_leetspeak(word):
    """Whether one or two digits stand between letters, or 33 ends a word with two letters."""
    return bool(re.search("[^0-9][0-9]{1,2}[^0-9]|[^0-9].*[^0-9]33$", word))


def respell(word):
    as_l = "1" if "i" in word else "(?<=1)1|1(?=[1y])|(?<=[bcfgp])1(?=[aeou430])"
    return re.sub(as_l, "l", word).translate(str.maketrans("013457", "oieast"))


# Feature ids.

WORD, PAIR, GRAM = range(3)
OFFSET = 0xA0761D6478BD642F


def absorb(state, value):
    product = (state ^ (value + OFFSET)) * 0x9E3779B97F4A7C15 % 2**64
    return (product << 29 | product >> 35) % 2**64


def word_hash(word):
    if not starts_with(IN_WORD + UNSPACED, word):
        return absorb(OFFSET, ord(word))
    state = len(word)
    for start in range(0, len(word), 8):
        codes = word[start : start + 8].encode("utf-32-le")
        low, middle, high = (int.from_bytes(codes[byte::4], "little") for byte in range(3))
        state = absorb(state, low)
        if middle or high:
            state = absorb(absorb(state, middle), high)
        state = absorb(state, low + middle)
    return state


def feature_id(state, kind):
    mixed = state * 0xD6E8FEB86659FD93 % 2**64
    return max((mixed ^ mixed >> 32) >> 3, 1) | kind << 61


def word_id(word):
    return feature_id(word_hash(word), WORD)


def feature_ids(text):
    distinct, pairs, grams = features(text)
    return {
        *map(word_id, distinct),
        *(feature_id(absorb(word_hash(first), PAIR) + word_hash(second), PAIR) for first, second in pairs),
        *(feature_id(absorb(ord(a) << 42 | ord(b) << 21 | ord(d), GRAM) + ord(e), GRAM) for a, b, d, e in grams),
    }
