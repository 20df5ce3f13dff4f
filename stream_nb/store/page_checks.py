"""A page's name holds checksums of the page, so that every reader can check it without another request.

From the top, a name is a 1 bit, 20 bits of the content's hash, 20 of the hash of its id hashes, and 22 random bits.
Release 0.1 gave pages random names, without the top bit.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence

from xxhash import xxh3_64_intdigest

from stream_nb.ledger.claim_batch import Claims
from stream_nb.store.damage import parsing, require
from stream_nb.store.page_format import Page, decode_pages

_CHECKED = 1 << 62
_CONTENT_SHIFT, _HASHES_SHIFT = 42, 22
_CHECKSUM_MASK, _RANDOM_MASK = 2**20 - 1, 2**22 - 1


def name_pages(pages: Sequence[Page], taken: Collection[int]) -> list[int]:
    """Return a new name for each page. `taken` has those of the pages that they replace, which may be equal to them."""
    while True:
        names = [
            _CHECKED | _checksum(data) << _CONTENT_SHIFT | _checksum(hashes) << _HASHES_SHIFT | salt & _RANDOM_MASK
            for salt, (hashes, data) in enumerate(pages, secrets.randbits(32))
        ]
        if set(taken).isdisjoint(names):
            return names


def has_checksums(name: int) -> bool:
    return name >= _CHECKED


def require_content(key: str, name: int, data: bytes) -> None:
    require(_matches(name, _CONTENT_SHIFT, data), key, "a page does not match its checksum")


def require_hashes(key: str, name: int, hashes: bytes | None) -> None:
    require(hashes and not len(hashes) % 8 and _matches(name, _HASHES_SHIFT, hashes), key, "a page's ids are garbled")


def checked_claims(key: str, pages: Mapping[int, bytes]) -> Claims:
    """Return the claims in these pages of the ledger `key`. An empty page is one that has been replaced."""
    for name, data in pages.items():
        if data:
            require_content(key, name, data)
    with parsing(key):
        return decode_pages(filter(None, pages.values()))


def _matches(name: int, shift: int, data: bytes) -> bool:
    return not has_checksums(name) or name >> shift & _CHECKSUM_MASK == _checksum(data)


def _checksum(data: bytes) -> int:
    return xxh3_64_intdigest(data) & _CHECKSUM_MASK
