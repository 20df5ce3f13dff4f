"""Write characters.npz. Other tables give other feature ids, so raise COUNTING_VERSION with any change.

uv run --with unicodedata2==18.0.0 --with regex==2026.12.32 --with confusable-homoglyphs==3.3.1 \
    python -m stream_nb.features.text.make_tables
"""

import re
from functools import cache
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from stream_nb.features.text import characters as c

# Needed only here, so not installed with the package.
unicode = import_module("unicodedata2")
regex = import_module("regex")
CONFUSABLES = import_module("confusable_homoglyphs.confusables").confusables_data

INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}\N{ARABIC TATWEEL}]")
IDEOGRAPH = regex.compile(r"[\p{Ideographic}\p{Han}\p{Yi}]")
UNSPACED = regex.compile(r"[\p{Line_Break=Complex_Context}\p{scx=Hiragana}\p{scx=Katakana}]")
LATIN = regex.compile(r"\p{Latin}")
OTHER_CASED = regex.compile(r"[\p{Cyrillic}\p{Greek}\p{Armenian}\p{Cherokee}\p{Coptic}\p{Lisu}]")
# Decorative alphabets for which Unicode gives no compatibility form.
DECORATED = re.compile(r"(?:LATIN LETTER SMALL CAPITAL|NEGATIVE (?:CIRCLED|SQUARED) LATIN CAPITAL LETTER) ([A-Z])")
IOTA_SUBSCRIPT = "\u0345"  # an accent, though case folding would make a letter of it
BRAILLE_BLANK = 0x2800
TWIN_CODE_POINTS = 0x10000


def fold(original: str) -> str:
    if ord(original) in c.WHITE_SPACE or ord(original) == BRAILLE_BLANK:
        return " "
    folded = original
    for _ in range(2):  # decomposing can yield capitals, and case folding can yield composed letters
        folded = "".join(map(fold_case, unicode.normalize("NFKD", folded)))
    return str(INVISIBLE.sub("", folded))


def fold_case(letter: str) -> str:
    if decorated := DECORATED.fullmatch(unicode.name(letter, "")):
        return decorated[1].lower()
    if letter == IOTA_SUBSCRIPT:
        return letter
    if letter.casefold() == letter.upper() and unicode.category(letter) == "Lu":  # may be newer than this Python
        try:
            return str(unicode.lookup(unicode.name(letter).replace("CAPITAL", "SMALL")))
        except KeyError:
            return letter
    return letter.casefold()


@cache
def character(folded: str) -> int:
    category = unicode.category(folded)
    if category[0] == "M":
        flags = c.MARK
    elif category[0] == "S" or (category[0] in "LN" and IDEOGRAPH.match(folded)):
        flags = c.IN_TOKEN
    elif category[0] == "L" and UNSPACED.match(folded):
        flags = c.IN_TOKEN | c.UNSPACED
    elif category[0] == "L":
        script = c.LATIN if LATIN.match(folded) else c.OTHER_CASED if OTHER_CASED.match(folded) else 0
        flags = c.IN_WORD | c.LETTER | script
    elif category[0] == "N" or folded == "_":
        flags = c.IN_WORD
    else:
        flags = 0
    return ord(folded) | flags


def fold_tables() -> tuple[c.Characters, c.Characters]:
    characters = np.zeros(c.CODE_POINTS, np.uint32)
    expansions: list[int] = []
    for code in range(c.CODE_POINTS):
        original = chr(code)
        upper = c.UPPER if unicode.category(original) == "Lu" else 0
        folded = [character(part) | upper for part in fold(original)]
        if len(folded) == 1 and not folded[0] & c.MARK:
            characters[code] = folded[0]
        elif folded:
            characters[code] = c.EXPANDS | len(expansions) << c.LENGTH_BITS | len(folded)
            expansions += folded
        else:
            characters[code] = c.EXPANDS
    assert len(expansions) << c.LENGTH_BITS <= c.CODE
    return characters, np.array(expansions, np.uint32)


def real_accents() -> NDArray[np.bool_]:
    """Return, by letter and accent, whether Unicode has a precomposed letter with both."""
    real = np.zeros((c.ACCENT_BASES, c.LAST_ACCENT + 1 - c.FIRST_ACCENT), np.bool_)
    for code in range(0x2000):
        base, *accents = map(ord, fold(chr(code)) or " ")
        for accent in accents:
            if base < c.ACCENT_BASES and character(chr(base)) & c.CASED and c.FIRST_ACCENT <= accent <= c.LAST_ACCENT:
                real[base, accent - c.FIRST_ACCENT] = True
    return real


def twins() -> c.Characters:
    table = np.zeros((2, TWIN_CODE_POINTS), np.uint32)
    for original in map(chr, range(TWIN_CODE_POINTS)):
        folded = fold(original)
        if len(folded) != 1 or not character(folded) & c.OTHER_CASED:
            continue
        upper = int(unicode.category(original) == "Lu")
        for confusable in CONFUSABLES.get(original, ()):
            # Unicode lists the look-alikes of capital I under small l.
            latin = "i" if upper and confusable["c"] == "l" else "".join(map(fold, confusable["c"]))
            if re.fullmatch("[a-z]", latin):
                table[upper, ord(folded)] = table[upper, ord(folded)] or character(latin)
                if "а" <= folded <= "џ" and not table[upper, ord(latin)] and latin != "r":
                    table[upper, ord(latin)] = character(folded)
    # Either case stands in for the other: small ka passes for "k" because its capital does for "K".
    return np.where(table, table, table[::-1])


if __name__ == "__main__":
    characters, expansions = fold_tables()
    tables = c.Tables(
        characters ^ np.arange(c.CODE_POINTS, dtype=np.uint32),
        expansions,
        np.array([unicode.combining(chr(code)) for code in range(c.CODE_POINTS)], np.uint8),
        real_accents(),
        twins(),
    )
    np.savez_compressed(c.TABLES_FILE, **tables._asdict())
