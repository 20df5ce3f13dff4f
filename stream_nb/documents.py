"""Documents, and the names of their classes."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Protocol

from msgspec import Struct
from xxhash import xxh3_64_intdigest

MAX_MAGNITUDE = 1e100  # of a number among the features


class Content(Protocol):
    """The part of a document or a claim that a model looks at."""

    @property
    def text(self) -> str | None: ...

    @property
    def features(self) -> Mapping[str, Any] | None: ...


class Document(Struct, gc=False, omit_defaults=True):
    id: str = ""
    text: str | None = None
    features: dict[str, Any] | None = None
    author: str | None = None


class Contents(Sequence[Content]):
    """Documents stored as a list of texts and a list of features, which spares an object for each."""

    def __init__(self, texts: list[str | None], features: list[dict[str, Any] | None]) -> None:
        self.texts, self.features = texts, features

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[Content]:
        return map(Document, repeat(""), self.texts, self.features)

    def __getitem__(self, rows: Any) -> Any:
        texts, features = self.texts[rows], self.features[rows]
        return Contents(texts, features) if isinstance(rows, slice) else Document("", texts, features)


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
