"""The rules that turn folded characters into what a reader sees: markup, escapes, regional indicators and bidi.

With tokenizer.py it defines the `unicode` tokenizer. It shares only lists of names with the kernels.
"""

import re

from stream_nb.features.text import escapes, regional, tags
from tests.reference.characters import IN_WORD, LATIN, LETTER, MARK, Folded, append, expansion, starts_with

INLINE, BLOCK, HIDING = (set(names.split()) for names in (tags.INLINE_TAGS, tags.BLOCK_TAGS, tags.HIDING_TAGS))
NAME = "[a-z][a-z0-9:-]*+"
HTML_TAG = re.compile(rf"""<([/!?]?)({NAME})(?= |/?>)((?:= *"[^"]*"|= *'[^']*'|=(?! *["'])|[^<>=])*+)>""")
BBCODE_TAG = re.compile(rf"\[/?({NAME})(?:=[^\[\]]*)?\]")
FLAGS = {row[0] + second for row in regional.FLAGS.split() for second in row[2:]}
LRE, RLE, PDF, LRO, RLO = "\u202a\u202b\u202c\u202d\u202e"
LRI, RLI, FSI, PDI = "\u2066\u2067\u2068\u2069"
DELETED = Folded("\0")


def as_seen(original, folded):
    return apply_overrides(original, read_indicators(original, strip_markup(folded)))


def strip_markup(folded):
    seen, index = [], 0
    while index < len(folded):
        rest = "".join(folded[index:])
        rule = RULES.get(folded[index]) if folded[index].is_special or rest.startswith("xn--") else None
        taken = rule(folded, index, rest, seen) if rule else folded[index] is DELETED
        if not taken:
            seen.append(folded[index])
        index += taken or 1
    return seen


# Each rule adds to `seen` what a reader gets from the start of `rest`, and returns how many characters that took.


def after_word(seen):
    return bool(seen) and starts_with(IN_WORD, seen[-1])


def html(folded, index, rest, seen):
    if rest.startswith("<!--"):
        end = rest.find("-->", 2) + 3
        return end if 2 < end < len(folded) else 0
    tag = HTML_TAG.match(rest)
    if not tag or tag[3].count("<") > 4:
        return 0
    closing, name, attributes = tag[1], tag[2], tag[3].lstrip(" ")
    if attributes in ("", "/"):
        splits_word = after_word(seen) and starts_with(IN_WORD + "<", rest[tag.end() :])
        is_inline = closing or attributes or splits_word or name in INLINE
    else:
        is_inline = re.match(f"{NAME} *=", attributes)
    if not (is_inline or name in BLOCK | HIDING):
        return 0
    replace_tag(folded[index : index + tag.end()], name in BLOCK | HIDING, seen)
    closer = name in HIDING and not closing and re.search("</(script|style)(?![a-z0-9:-])", rest[tag.end() :])
    return tag.end() + (closer.start() if closer else 0)


def bbcode(folded, index, rest, seen):
    tag = BBCODE_TAG.match(rest)
    if not (tag and "[/" in rest and tag[1] in f"{tags.INLINE_BBCODE} {tags.BLOCK_BBCODE}".split()):
        return 0
    replace_tag(folded[index : index + tag.end()], tag[1] in tags.BLOCK_BBCODE.split(), seen)
    return tag.end()


def replace_tag(tag, parts_words, seen):
    """A tag leaves only its addresses. They go before the word that it is in."""
    space = Folded(" ", tag[0].place)
    seen += [space] * parts_words
    found = list(re.compile(f"[{LETTER}]*://[^ \"']*").finditer("".join(tag), 2, len(tag) - 1))
    word = len(seen)
    while word > len(seen) - 32 and after_word(seen[:word]):
        word -= 1
    addresses = [character for match in found for character in (*tag[match.start() : match.end()], space)]
    seen[word:word] = [space, *addresses] if found else []


def reference(folded, index, rest, seen):
    match = re.match("&(?:#x([0-9a-f]+);?|#([0-9]+);?|([a-z0-9]+);)", rest)
    if not match:
        return 0
    code = ord(escapes.ENTITIES.get(match[3], "\0")) if match[3] else int(match[1] or match[2], 16 if match[1] else 10)
    if not 0 < code <= 0x10FFFF or len(expansion(chr(code))) > match.end():
        return 0
    append(seen, (128 <= code < 160 and bytes([code]).decode("cp1252", "ignore")) or chr(code), folded[index].place)
    return match.end()


def punycode(folded, index, rest, seen):
    label = re.match("xn--([a-z0-9-]*)", rest)
    if after_word(seen) or label.end() > 63 or label[0].endswith("-") or starts_with(IN_WORD, rest[label.end() :]):
        return 0
    try:
        decoded = label[1].encode().decode("punycode")
    except UnicodeError:
        return 0
    if sum(len(expansion(letter)) for letter in decoded) > label.end():
        return 0
    for number, letter in enumerate(decoded, 1):
        append(seen, letter, folded[index + label.end() - 1 if number == len(decoded) else index].place)
    return label.end()


def symbol_in_word(folded, index, rest, seen):
    """An @ is an a, unless a host follows it. A $ is an s."""
    if not (seen and starts_with(LATIN, seen[-1])):
        return 0
    goes_on = starts_with(LATIN + "$", rest[1:])
    if rest[0] == "@":
        is_letter = goes_on and not re.match(rf"@[{IN_WORD}-]*\.[{IN_WORD}]", rest)
    else:
        is_letter = goes_on or (seen[-1] == "s" and not seen[-1].upper_case and not starts_with(IN_WORD, rest[1:]))
    seen += [Folded("a" if rest[0] == "@" else "s", folded[index].place)] * is_letter
    return int(is_letter)


def emphasis(folded, index, rest, seen):
    length = len(rest) - len(rest.lstrip(rest[0]))
    if not opens_emphasis(folded, index, rest, length, seen):
        seen += folded[index : index + length]
    return length


def opens_emphasis(folded, index, rest, length, seen):
    delimiter, after = rest[:length], rest[length:]
    inside_word = after_word(seen) and starts_with(IN_WORD, after)
    if length > 3:
        return inside_word and length in (4, 6)
    if after.startswith(" ") or delimiter in ("~", "|"):
        return False
    if delimiter == "*" and inside_word:
        lone_letters = not (after_word(seen[:-1]) or starts_with(IN_WORD, after[1:]))
        if lone_letters or not (starts_with(LETTER, seen[-1]) or starts_with(LETTER, after)):
            return False
    closer = after.find(rest[0], 0, 200)
    if closer < 0 or after[closer - 1] == " " or not after.startswith(delimiter, closer):
        return False
    if delimiter == "_" and inside_word and starts_with(IN_WORD, after[closer:].lstrip("_")):  # snake_case_name
        return False
    folded[index + length + closer : index + 2 * length + closer] = [DELETED] * length
    return True


RULES = {"<": html, "[": bbcode, "&": reference, "x": punycode, "@": symbol_in_word, "$": symbol_in_word}
RULES |= dict.fromkeys("*_~|`", emphasis)


def read_indicators(original, folded):
    """All regional indicators become letters, if three are no flags, or one that is none touches a Latin letter."""
    text, strays = "".join(folded), 0
    letters = {0x1F1E6 + number: ord("a") + number for number in range(26)}
    for run in re.finditer("[🇦-🇿]+", text):
        joined = all(starts_with("🇦-🇿;", original[c.place - 1]) for c in folded[run.start() + 1 : run.end() : 2])
        if not (joined and FLAGS.issuperset(re.findall("..?", run[0].translate(letters)))):
            neighbours = text[: run.start()][-1:], text[run.end() :]
            strays += 3 if any(starts_with(LATIN, neighbour) for neighbour in neighbours) else len(run[0])
    return [Folded(c.translate(letters), c.place) if strays >= 3 and ord(c) in letters else c for c in folded]


def apply_overrides(original, folded):
    """A span is reversed if just one of it and its parent is under RLO. A line break ends all spans."""
    seen, spans = [], []

    def close():
        start, control = spans.pop()
        if len(spans) < 16 and (control == RLO) != (bool(spans) and spans[-1][1] == RLO):
            seen[start:] = reversed_letters(seen[start:])
        if len(spans) < 16 and control in (LRO, RLO):  # Arabic and Hebrew are read from the right in any case
            letter = f"(?=[{LETTER}])[\u0590-\u08ff][{MARK}]*"
            for run in re.compile(f"{letter}(?:[^{IN_WORD}]*{letter})*").finditer("".join(seen), start):
                seen[run.start() : run.end()] = reversed_letters(seen[run.start() : run.end()])

    for character in folded:
        if character in (LRE, RLE, LRO, RLO, LRI, RLI, FSI):
            spans.append((len(seen), character))
        elif character in (PDF, PDI):
            if spans:
                close()
        else:
            while spans and character == " " and original[character.place] in "\n\r\x85\u2029":
                close()
            seen.append(character)
    while spans:
        close()
    return seen


def reversed_letters(folded):
    letters = []
    for character in folded:
        if letters and (starts_with(MARK, character) or character.place == letters[-1][-1].place):
            letters[-1].append(character)
        else:
            letters.append([character])
    return [character for letter in reversed(letters) for character in letter]
