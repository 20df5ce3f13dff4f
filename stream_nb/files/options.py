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
    feature_columns: str | None = None
    category_columns: str | None = None
    id_prefix: str = ""
    encoding: str = "utf-8-sig"
    no_header: bool = False
    delimiter: str | None = None
    quotes: Literal["csv", "plain"] | None = None
    decimal: Literal["point", "comma"] | None = None


class BadRow(Exception):
    """A problem at one line of a file. `read_rows` adds the file's name to the message."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
