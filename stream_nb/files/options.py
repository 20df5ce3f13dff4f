"""The options that say how to read a file."""

from typing import Literal

from msgspec import Struct

FILE_SOURCE = "file"  # the source of a row that names none


class FileOptions(Struct, frozen=True, kw_only=True):
    """Columns are given by name or by number from 1; several are joined by commas."""

    text_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    author_column: str | None = None
    vector_column: str | None = None
    feature_columns: str | None = None
    category_columns: str | None = None
    id_prefix: str = ""
    encoding: str = "utf-8-sig"
    no_header: bool = False
    delimiter: str | None = None
    quotes: Literal["csv", "plain"] | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    literal_labels: bool = False
    edits: bool = False


class BadFile(Exception):
    """A problem with a whole file. The message continues a sentence that begins with the file's name."""


class BadRow(Exception):
    """A problem at one line, row or item of a file. The reader adds the file's name and the place to the message."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line
