"""Reads a file, whatever its format, as a stream of messages with ids."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

from stream_nb.errors import InvalidInput
from stream_nb.files.delimited import open_delimited
from stream_nb.files.formats import Format, binary_format, text_format
from stream_nb.files.ids import RowIds, identifier_text
from stream_nb.files.json_files import json_array, json_lines
from stream_nb.files.labels import LabelCleaner
from stream_nb.files.options import BadFile, BadRow, FileOptions
from stream_nb.files.records import JSON_FIELDS, PARQUET_FIELDS, RecordReader
from stream_nb.files.source import as_text, open_bytes
from stream_nb.files.table import read_table

Message = dict[str, Any]

_UNITS = {"delimited": "line", "json lines": "line", "json array": "item", "parquet": "row", "spreadsheet": "row"}
_NO_LABEL, _NO_TEXT = "no_label", "no_text"
_SKIP_REASONS = {
    _NO_LABEL: "no label (blank, NA, NULL or the like; --literal-labels reads those words as classes)",
    _NO_TEXT: "a null text (--text-column '' reads rows with an id as late labels)",
}


class Row(NamedTuple):
    place: str  # such as "line 7"
    message: Message


class DocumentFile:
    """A file's rows as messages, to be iterated once. `path` may be `-`, for standard input.

    Some faults show only at the end of the file, so act on no row for good before the iteration has finished.
    """

    def __init__(self, path: str, options: FileOptions, *, labeled: bool) -> None:
        self._path, self._options, self._labeled = path, options, labeled
        self.name = "standard input" if path == "-" else path
        self.ids = RowIds(options)
        self.skipped = Counter[str]()  # rows, by reason
        self._first_skipped: dict[str, str] = {}
        self._format: Format = "delimited"
        self._decimal_comma = options.decimal == "comma"
        self._cleaners: dict[str | None, LabelCleaner] = defaultdict(  # by label key
            lambda: LabelCleaner(literal=options.literal_labels, decimal_comma=self._decimal_comma)
        )

    def __iter__(self) -> Iterator[Row]:
        kept = 0
        try:
            with ExitStack() as stack:
                messages = self._open(stack)
                unit = _UNITS[self._format]
                for number, message in messages:
                    if reason := self._complete(number, message):
                        self.skipped[reason] += 1
                        self._first_skipped.setdefault(reason, f"{unit} {number}")
                    else:
                        kept += 1
                        yield Row(f"{unit} {number}", message)
            for cleaner in self._cleaners.values():
                cleaner.finish()
            self.ids.finish()
            if not kept:
                raise BadFile(f"has no rows to use. {' '.join(self.notes()) or 'Give a file with documents'}")
        except BadRow as error:
            raise InvalidInput(f"{self.name}, {_UNITS[self._format]} {error.line}: {error}") from None
        except BadFile as error:
            raise InvalidInput(f"{self.name} {error}") from None

    def notes(self) -> list[str]:
        """Return a sentence on each kind of row that was skipped."""
        return [
            f"Skipped {count:,} row{'s' * (count != 1)}, first at {self._first_skipped[reason]}, "
            f"with {_SKIP_REASONS[reason]}."
            for reason, count in self.skipped.items()
        ]

    def _open(self, stack: ExitStack) -> Iterator[tuple[int, Message]]:
        options, labeled = self._options, self._labeled
        data = stack.enter_context(open_bytes(self._path))
        self._format = binary_format(self._path, data) or self._format
        # These two libraries are imported on use, as they are slow to load.
        if self._format == "spreadsheet":
            from stream_nb.files.spreadsheet import open_sheet

            return read_table(open_sheet(data, options, labeled=labeled), options, labeled=labeled)
        if self._format == "parquet":
            from stream_nb.files.parquet import parquet_rows

            reader = RecordReader(options, PARQUET_FIELDS, labeled=labeled)
            return reader.messages(parquet_rows(data, reader.needed_fields))
        text = stack.enter_context(as_text(data, options.encoding))
        self._format = text_format(self._path, text, options)
        if self._format == "delimited":
            table = open_delimited(text, options, labeled=labeled)
            self._decimal_comma |= options.decimal is None and table.delimiter == ";"
            return read_table(table, options, labeled=labeled)
        records = json_array(text) if self._format == "json array" else json_lines(text)
        return RecordReader(options, JSON_FIELDS, labeled=labeled).messages(records)

    def _complete(self, line: int, message: Message) -> str | None:
        """Clean the message's labels, id and author in place. Return the reason to skip it, if there is one."""
        has_id, null_text = "id" in message, message.get("text", "") is None
        if self._labeled and not self._clean_labels(line, message):
            return _NO_LABEL
        if has_id:
            message["id"] = self.ids.own_id(line, message["id"])
        if null_text:
            del message["text"]
            withdraws = "label" in message and message["label"] is None
            if not (self._labeled and has_id and (withdraws or message["id"] in self.ids.documents)):
                return _NO_TEXT
        if "author" in message:
            message["author"] = identifier_text(line, message["author"], "author")
        if has_id:
            self.ids.note(line, message)
        else:
            message["id"] = self.ids.hashed_id(message)
        return None

    def _clean_labels(self, line: int, message: Message) -> bool:
        """Replace each label by its class, and drop the missing ones. Return whether any is left."""
        if "label" in message and not self._withdraws(message["label"], message):
            message["label"] = self._cleaners[None].clean(line, message["label"])
            if message["label"] is None:
                del message["label"]
        if isinstance(labels := message.get("labels"), dict):
            message["labels"] = {
                key: name
                for key, label in labels.items()
                if (name := self._cleaners[key].clean(line, label)) is not None or self._withdraws(label, message)
            }
        return "label" in message or bool(message.get("labels"))

    def _withdraws(self, label: Any, message: Message) -> bool:
        """Return whether a null label withdraws an earlier one, as it does on Kafka, rather than being missing.

        In an array, a null beside a document is how a table's empty cell was saved.
        """
        if label is not None or "id" not in message:
            return False
        has_document = message.get("text") is not None or "features" in message or "vector" in message
        return self._format == "json lines" or (self._format == "json array" and not has_document)
