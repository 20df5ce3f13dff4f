"""Documents, and the names of their classes."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Protocol

from msgspec import Struct
from xxhash import xxh3_64_intdigest

MAX_MAGNITUDE = 1e100  # of a number among the features
MAX_VECTOR = 4096  # numbers


class Content(Protocol):
    """The part of a document or a claim that a model looks at."""

    @property
    def text(self) -> str | None: ...

    @property
    def features(self) -> Mapping[str, Any] | None: ...

    @property
    def vector(self) -> Any:
        """The vector that it brought, in any form that `pack_vector` takes."""

    @property
    def embedding(self) -> bytes | None:
        """What the model's encoder made of its text, if that has been stored."""


class Document(Struct, gc=False, omit_defaults=True):
    id: str = ""
    text: str | None = None
    features: dict[str, Any] | None = None
    author: str | None = None
    vector: Any = None
    embedding: bytes | None = None


class Contents(Sequence[Content]):
    """Documents stored as a list for each of their parts, which spares an object for each."""

    def __init__(
        self,
        texts: list[str | None],
        features: list[dict[str, Any] | None],
        vectors: list[bytes | None] | None = None,
        embeddings: list[bytes | None] | None = None,
    ) -> None:
        self.texts, self.features = texts, features
        self.vectors, self.embeddings = vectors or [None] * len(texts), embeddings or [None] * len(texts)

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Content]:
        return map(Document, repeat(""), self.texts, self.features, repeat(None), self.vectors, self.embeddings)

    def __getitem__(self, rows: Any) -> Any:
        texts, features, *both = (part[rows] for part in (self.texts, self.features, self.vectors, self.embeddings))
        if isinstance(rows, slice):
            return Contents(texts, features, *both)
        return Document("", texts, features, None, *both)


def unpack_vector(packed: bytes | None) -> list[int] | None:
    """Return numbers that `pack_vector` makes the same bytes of."""
    return None if packed is None else memoryview(packed).cast("b").tolist()


def class_key(name: str) -> str:
    """Return the form of a class name that ignores case, outer spaces and Unicode variants."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def respelled(names: list[Any], spellings: Iterable[str | None]) -> list[Any]:
    """Return each class name in its first spelling among `spellings`, or unchanged if it has none there."""
    first = {class_key(name): name for name in reversed(dict.fromkeys(spellings)) if name}
    shown = {name: name and first.get(class_key(name), name) for name in set(names)}
    return list(map(shown.__getitem__, names))


def text_hash(text: str, seed: int = 0) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)
