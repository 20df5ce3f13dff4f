"""Opens a file, or standard input, so that it can be read more than once."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, TextIO, cast

from stream_nb.files.options import BadFile

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def _seekable(path: str) -> Iterator[io.BufferedReader | io.BufferedRandom]:
    """Open the path for random access, copying a pipe or `-` to a temporary file first."""
    with ExitStack() as stack:
        named = None if path == "-" else stack.enter_context(open(path, "rb"))
        if named and named.seekable():
            yield named
            return
        copy = stack.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(named or sys.stdin.buffer, copy)
        copy.seek(0)
        yield copy


@contextmanager
def open_bytes(path: str) -> Iterator[BinaryIO]:
    """Open the path as seekable bytes, decompressed if it is gzip. Raise BadFile if it cannot be read."""
    if path != "-" and os.path.isdir(path):
        raise BadFile(
            "is a folder, and neither a folder for each class nor one of part files is read: give one file, "
            "such as a CSV with a row for each document and the columns text and label"
        )
    try:
        with _seekable(path) as raw:
            compressed = raw.peek(2).startswith(_GZIP_MAGIC)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=raw, mode="rb") if compressed else raw)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadFile(f"is a damaged gzip file ({error}): copy or compress it again") from None
    except OSError as error:
        raise BadFile(f"cannot be read: {error.strerror or error}. Check the path") from None


@contextmanager
def as_text(data: BinaryIO, encoding: str) -> Iterator[TextIO]:
    """Decode the bytes, leaving line ends unchanged. Raise BadFile if they are in another encoding."""
    try:
        text = io.TextIOWrapper(data, encoding, newline="")
    except LookupError:
        raise BadFile(f"cannot be read with --encoding {encoding}: try utf-8, cp1252, latin-1 or utf-16") from None
    try:
        with text:
            yield text
    except UnicodeError:
        raise BadFile(
            f"is not {encoding.removesuffix('-sig')} text: name its encoding with --encoding "
            "(such as cp1252, latin-1 or utf-16), or save it as CSV in UTF-8"
        ) from None
