"""Opens a file, or standard input, as text that can be read more than once."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from stream_nb.errors import InvalidInput

_GZIP_MAGIC = b"\x1f\x8b"


def shown_name(path: str) -> str:
    return "standard input" if path == "-" else path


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
def open_text(path: str, encoding: str) -> Iterator[TextIO]:
    """Open the path as seekable text with its line ends unchanged. Raise InvalidInput if it cannot be read."""
    name = shown_name(path)
    try:
        with _seekable(path) as raw:
            data = gzip.GzipFile(fileobj=raw, mode="rb") if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            try:
                text = io.TextIOWrapper(data, encoding, newline="")
            except LookupError:
                raise InvalidInput(f"--encoding {encoding} is unknown: try utf-8, cp1252, latin-1 or utf-16") from None
            with text:
                yield text
    except UnicodeError:
        raise InvalidInput(
            f"{name} is not {encoding.removesuffix('-sig')} text: name its encoding with --encoding "
            "(such as cp1252, latin-1 or utf-16), or save it as CSV in UTF-8"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidInput(f"{name} is a damaged gzip file ({error}): copy or compress it again") from None
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror or error}. Check the path") from None
