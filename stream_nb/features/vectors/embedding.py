"""The vectors that a model's `encoder` makes of texts. Loads without the extra `encoder`, until one is needed.

A *pinned* encoder is a name with the exact revision and a digest of its files: "owner/model@commit#digest", or
"folder#digest". An embedding begins with a stamp of what made it, so that those of two encoders are never mixed.
"""

import threading
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_128_digest

from stream_nb.errors import InvalidInput, StreamNBError, Unavailable
from stream_nb.features.vectors.packing import pack_vector
from stream_nb.features.vectors.reading import text_for_encoder
from stream_nb.spec import ModelSpec, Recipe

if TYPE_CHECKING:
    from stream_nb.features.vectors.encoder import Encoder

_STAMP_BYTES = 8
_REMEMBERED = 50_000  # embeddings; more than any batch has

_loading, _remembering = threading.Lock(), threading.Lock()
_encoders: dict[str, "Encoder | None"] = {}  # by pinned name; None if its files have changed
_downloaded: dict[str, str] = {}  # pinned names by Hugging Face name; only a folder is read again
_recent: dict[bytes, bytes] = {}  # by a hash of the stamp and the text


class EncoderChanged(Unavailable):
    """The files that a model was counted with have been replaced."""


def pinned(recipe: Recipe, earlier: Recipe | None = None) -> Recipe:
    """Return the recipe with its encoder pinned. A Hugging Face name keeps the revision of an `earlier` recipe."""
    if not recipe.encoder or recipe.pinned_encoder:
        return recipe
    kept = earlier.pinned_encoder if earlier and earlier.encoder == recipe.encoder else None
    return replace(recipe, pinned_encoder=_reopen(kept) if kept else _open(recipe.encoder))


def load_encoder(spec: ModelSpec) -> "Encoder":
    """Return the encoder that a recipe has pinned in `spec`."""
    name = spec.encoder or ""
    if name not in _encoders:
        with suppress(InvalidInput):
            open_encoder(spec)
    if (encoder := _encoders.setdefault(name, None)) is None:
        raise EncoderChanged(f"the files of the encoder {name} are gone or changed; start a worker, which recounts")
    return encoder


def open_encoder(spec: ModelSpec) -> bool:
    """Load the pinned encoder, or raise why that is impossible. Return whether its files are still the same."""
    return _reopen(spec.encoder or "") == spec.encoder


def _reopen(pinned_name: str) -> str:
    name, _, digest = pinned_name.rpartition("#")
    return _open(name, digest)


def _open(name: str, digest: str | None = None) -> str:
    """Load an encoder as it is now, and return its pinned name. `digest` is the one that it had."""
    try:
        from stream_nb.features.vectors.encoder import obtain_encoder
    except ImportError:
        raise StreamNBError('`encoder` needs an extra; in stream-nb\'s folder, run pip install ".[encoder]"') from None
    with _loading:
        if name in _downloaded:
            return _downloaded[name]
        encoder = obtain_encoder(name, digest)
        place = f"{name.partition('@')[0]}@{encoder.commit}" if encoder.commit else name
        pinned_name = f"{place}#{encoder.digest}"
        _encoders[pinned_name] = _encoders.get(pinned_name) or encoder
        if encoder.commit:
            _downloaded[name] = _downloaded[place] = pinned_name
    return pinned_name


def stamp_of(spec: ModelSpec) -> bytes:
    """Return what the model's embeddings begin with."""
    return _stamp((spec.encoder or "").rpartition("#")[2], spec.tokenizer, spec.ignore)


@lru_cache(maxsize=64)
def _stamp(*settings: object) -> bytes:
    return xxh3_64_digest(repr(settings).encode())


def embedded_vector(embedding: bytes | None) -> bytes | None:
    """Return an embedding's packed vector, which is empty for a text with nothing to read."""
    return embedding and embedding[_STAMP_BYTES:]


def embed(spec: ModelSpec, text: str) -> bytes:
    """Return the stamp and the packed vector of a text. It takes milliseconds, unless the text was met lately."""
    stamp = stamp_of(spec)
    key = xxh3_128_digest(stamp + text.encode(errors="surrogatepass"))
    if (embedding := _recent.get(key)) is None:
        read = text_for_encoder(spec, text)
        vector = load_encoder(spec).encode(read) if read.strip() else None
        embedding = stamp + (pack_vector(vector) or b"")
        with _remembering:
            if len(_recent) >= _REMEMBERED:
                for old in list(islice(_recent, _REMEMBERED // 10)):
                    del _recent[old]
            _recent[key] = embedding
    return embedding
