"""Tells a file's format from its first bytes and its name, and names the formats that are not read."""

import re
import zipfile
from contextlib import suppress
from typing import BinaryIO, Literal, TextIO

from stream_nb.files.options import BadFile, FileOptions

Format = Literal["delimited", "json lines", "json array", "parquet", "spreadsheet"]

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TABLE_SUFFIXES = (".csv", ".tsv")
_HEAD_SIZE = 8192
_ZIP_MAGIC, _OLD_EXCEL_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_CONVERT = "save it as CSV, JSON Lines, Parquet or Excel"
_PIPE = "unpack it, or pipe it in and give - as the file"

# Each is a pattern for the file's start, what the file is, and the way on.
_UNREAD_BINARY = (
    (re.escape(_ZIP_MAGIC), "a zip archive", "unpack it, and give the file inside"),
    (rb"BZh[1-9]1AY", "compressed with bzip2", _PIPE),
    (rb"\xfd7zXZ", "compressed with xz", _PIPE),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _PIPE),
    (rb"(?s).{257}ustar[\0 ][0 ][0\0]", "a tar archive", "unpack it, and give the file inside"),
    (rb"ARROW1\0|FEA1|\xff{4}", "an Arrow or Feather file", _CONVERT),
    (rb"Obj\x01", "an Avro file", _CONVERT),
    (rb"ORC[\0-\x08\n\x11]", "an ORC file", _CONVERT),
    (rb"SQLite format 3\0", "an SQLite database", "export the table as CSV"),
    (rb"\x80[\x02-\x05]", "a Python pickle", _CONVERT),
    (rb"%PDF-", "a PDF document", _CONVERT),
)
_UNREAD_TEXT = (
    (
        rb"(?im)(?:From \S+ .*\n)?(?=(?:.+\n)*?(?:From|Received|Return-Path|Message-ID|MIME-Version|Subject):)"
        rb"(?:[a-z][\w-]*: .*\n(?:[ \t].*\n)*+){2}",
        "mail (MIME or mbox)",
        "write each message's subject and body, with its label, as a row of a CSV file; "
        "Python's email and mailbox modules extract them",
    ),
    (rb"(?i)\s*<(?:\?xml|!doctype|html)", "XML or HTML", _CONVERT),
    (rb"(?i)(?:%.*\n|\s)*+@relation\b", "an ARFF file", _CONVERT),
)
_FASTTEXT_REMEDY = (
    r"perl -pe 's/^__label__(\S+) /$1\t/' makes it a TSV, to read with --no-header --label-column 1 --text-column 2"
)


def binary_format(path: str, data: BinaryIO) -> Format | None:
    """Return the file's format, or None if it should be text. Raise BadFile for a format that is not read."""
    head = data.read(_HEAD_SIZE)
    is_workbook = head.startswith(_OLD_EXCEL_MAGIC) or (head.startswith(_ZIP_MAGIC) and _is_workbook(path, data))
    data.seek(0)
    if is_workbook:
        return "spreadsheet"
    if re.match(rb"PAR1[\x15\x19]", head):
        return "parquet"
    for pattern, what, remedy in _UNREAD_BINARY + (() if _has_suffix(path, _TABLE_SUFFIXES) else _UNREAD_TEXT):
        if re.match(pattern, head):
            raise BadFile(f"is {what}, which is not read: {remedy}")
    return None


def text_format(path: str, text: TextIO, options: FileOptions) -> Format:
    head = ""
    while not head and (chunk := text.read(_HEAD_SIZE)):
        head = chunk.lstrip()
    text.seek(0)
    if not head:
        raise BadFile("is empty; give a file with documents")
    if "\0" in head.partition("\n")[0]:
        raise BadFile("holds NUL bytes; pass --encoding, or save it as CSV in UTF-8")
    # Where a delimiter follows the label, the lines can be read as a table without a header.
    if head.startswith("__label__") and not (options.no_header and re.match(r"\S+( ?[,;|]|\t)", head)):
        raise BadFile(f"holds fastText lines, which are not read: {_FASTTEXT_REMEDY}")
    if options.delimiter or options.no_header or _has_suffix(path, _TABLE_SUFFIXES):
        return "delimited"
    named_json = _has_suffix(path, _JSON_SUFFIXES)
    if re.match(r"\[\s*[{\]]", head) or (named_json and head.startswith("[")):
        return "json array"
    return "json lines" if named_json or head.startswith("{") else "delimited"


def _has_suffix(path: str, suffixes: tuple[str, ...]) -> bool:
    return path.lower().removesuffix(".gz").endswith(suffixes)


def _is_workbook(path: str, data: BinaryIO) -> bool:
    """Return whether a zip archive is an Excel or OpenDocument file. A damaged one is judged by its name."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(data) as archive:
        return any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist())
    return _has_suffix(path, (".xlsx", ".xlsm", ".xlsb", ".ods"))
