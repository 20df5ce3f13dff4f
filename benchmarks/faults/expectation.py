"""What the models must hold, worked out from what Kafka acknowledged. It uses none of the product's code."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

RANKS = {"moderator": 2, "reviewer": 1, "crowd": 0, "bot": 0, "file": -1}


class Claim(NamedTuple):
    id: str
    text: str  # for a late label, its document's
    author: str
    label: str | None
    source: str
    time: int
    partition: int
    offset: int


def vector_of(text: str) -> list[int] | None:
    """Return the vector that is sent with a text. A third of the texts have none."""
    return [zlib.crc32(f"{place} {text}".encode()) % 201 - 100 for place in range(8)] if len(text) % 3 else None


def winners(claims: Iterable[Claim]) -> list[Claim]:
    """Return each id's winning claim (by rank, then time, then position in Kafka), unless it is a withdrawal."""
    ordered = sorted(claims, key=lambda claim: (RANKS[claim.source], claim.time, claim.partition, claim.offset))
    return [claim for claim in {claim.id: claim for claim in ordered}.values() if claim.label is not None]


class Counts:
    def __init__(self, claims: list[Claim], words_of: Callable[[list[str]], Iterable[str]]) -> None:
        """`words_of` is `list` to count every occurrence, and `set` to count documents."""
        self.documents = Counter(str(claim.label) for claim in claims)
        self.words = {label: Counter[str]() for label in self.documents}
        for claim in claims:
            self.words[str(claim.label)].update(words_of(claim.text.split()))
        self.vocabulary = {word for counts in self.words.values() for word in counts}

    def of(self, word: str) -> dict[str, int]:
        return {label: counts[word] for label, counts in self.words.items()}

    def probabilities(self, text: str) -> dict[str, float]:
        """Return the class probabilities of multinomial Naive Bayes, with add-one smoothing."""
        known = [word for word in text.split() if word in self.vocabulary]
        joint = {
            label: self.documents[label]
            * math.prod((counts[word] + 1) / (counts.total() + len(self.vocabulary)) for word in known)
            for label, counts in self.words.items()
        }
        return {label: value / sum(joint.values()) for label, value in joint.items()}
