"""The model file: gzipped JSON Lines holding a header, then claims or counts, then an end mark."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from xxhash import xxh3_64

from stream_nb.errors import InvalidInput
from stream_nb.ledger.claim import Claim, Histories
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import NO_HORIZON, Horizon
from stream_nb.spec import ModelSpec, Recipe

FORMAT = 1
MAX_LINE_BYTES = 1 << 30
PAGE_CLAIMS, PAGE_BYTES = 2000, 2_000_000


class Line(Struct, tag_field="type"):
    pass


class Header(Line, tag="stream-nb model"):
    name: str
    spec: ModelSpec
    recipe: Recipe
    version: int
    classes: list[str]  # as they are spelled
    counts_only: bool = False
    horizon: Horizon = NO_HORIZON
    offsets: dict[str, int] = {}  # where reading resumes, by log and partition
    format: int = FORMAT


class History(Line, tag="entry"):
    id: str
    claims: list[Claim]


class Counts(Line, tag="counts"):
    delta: bytes


class End(Line, tag="end", omit_defaults=True):
    lines: int
    checksum: str | None = None  # of all earlier lines, in a counts-only file


class _Format(Struct):
    format: int


_decode_line = msgspec.json.Decoder(History | Counts | End).decode


def write_archive(path: Path, header: Header, pages: Iterable[Histories] = (), counts: Iterable[bytes] = ()) -> int:
    """Write a model file, replacing `path` only once it is whole. Return the number of ids written."""
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path} is not a regular file; name a file to write")
    if not path.parent.is_dir():
        raise InvalidInput(f"the folder {path.parent} does not exist; make it first")
    encoder, written, pieces = msgspec.json.Encoder(), 0, 0
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")  # readable by its owner only
    try:
        with open(descriptor, "wb") as raw:
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=raw, mtime=0) as file:
                file.write(line := encoder.encode_lines([header]))
                digest = xxh3_64(line)
                for page in pages:
                    file.write(encoder.encode_lines(map(History, page, page.values())))
                    written += len(page)
                for delta in counts:
                    file.write(line := encoder.encode_lines([Counts(delta)]))
                    digest.update(line)
                    pieces += 1
                checksum = digest.hexdigest() if header.counts_only else None
                file.write(encoder.encode_lines([End(written + pieces, checksum)]))
            raw.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    return written


class Archive:
    """A model file being read. Damage may only show at its end, so use nothing until the reading is over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        first = next(self._lines(), b"")
        try:
            if (found := msgspec.json.decode(first, type=_Format).format) > FORMAT:
                raise InvalidInput(f"{path} has format {found}, which is newer than this release; upgrade stream-nb")
            self.header = msgspec.json.decode(first, type=Header)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.damaged(error) from None
        if self.header.counts_only and not self.header.recipe.is_known:
            raise InvalidInput(f"{path} holds only counts, from a newer release's tokenizer; upgrade stream-nb")

    def pages(self) -> Iterator[Claims]:
        ids: list[str] = []
        claims: list[Claim] = []
        size = 0
        for line, length in self._body():
            if isinstance(line, History):
                ids += [line.id] * len(line.claims)
                claims += line.claims
                size += length
            if len(claims) >= PAGE_CLAIMS or size >= PAGE_BYTES:
                yield Claims.of(ids, claims).respelled(self.header.classes)
                ids, claims, size = [], [], 0
        if claims:
            yield Claims.of(ids, claims).respelled(self.header.classes)

    def counts(self) -> Iterator[bytes]:
        return (line.delta for line, _ in self._body() if isinstance(line, Counts))

    def _body(self) -> Iterator[tuple[History | Counts, int]]:
        lines, ended = self._lines(), False
        digest = xxh3_64(next(lines))
        for number, data in enumerate(lines):
            try:
                line = _decode_line(data)
            except (ValueError, RecursionError) as error:
                raise self.damaged(error) from None
            ended = isinstance(line, End) and line.lines == number
            if not isinstance(line, End):
                digest.update(data)
                yield line, len(data)
            elif line.checksum not in (None, digest.hexdigest()):
                raise self.damaged("it has been changed since it was written")
        if not ended:
            raise self.damaged("lines are missing")

    def _lines(self) -> Iterator[bytes]:
        try:
            with gzip.open(self.path) as file:
                while line := file.readline(MAX_LINE_BYTES):
                    yield line
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> InvalidInput:
        return InvalidInput(f"{self.path} is damaged or is not a stream-nb model ({cause}); use another copy")
