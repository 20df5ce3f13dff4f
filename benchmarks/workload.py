"""A corpus as Kafka records: its first half trains, and its second half repeats under new ids."""

import itertools
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.accuracy import Corpus

Record = tuple[bytes, bytes]  # key and value

ID_PREFIX = "document-"
FIRST_TRAINING_ID = 900_000_000
# A contender is paused while a backlog is written, which must take less than any of its time-outs.
BACKLOG_RECORDS, BACKLOG_BYTES = 300_000, 400_000_000
LABEL_RECORDS, LABEL_BYTES = 150_000, 60_000_000

_numbers = itertools.count()


def record_of(number: int, **fields: object) -> Record:
    identifier = f"{ID_PREFIX}{number:09d}"
    return identifier.encode(), msgspec.json.encode({"id": identifier, **fields})


def new_record(**fields: object) -> Record:
    return record_of(next(_numbers), **fields)


def number_of(identifier: str | bytes) -> int:
    return int(identifier[len(ID_PREFIX) :])


class Workload:
    def __init__(self, data: Path, name: str) -> None:
        corpus = Corpus(data / f"{name}.jsonl.gz")
        contents = self._contents([message["text"] for message in corpus.messages], corpus.labels)
        half = len(contents) // 2
        self.training_contents, self.training_labels = contents[:half], corpus.labels[:half]
        self.training_texts: list[str] = [content.get("text", "") for content in self.training_contents]
        self._scored, self._labels = contents[half:], corpus.labels[half:]
        mean_bytes = len(msgspec.json.encode(self._scored)) // len(self._scored)
        self.largest_backlog = min(BACKLOG_RECORDS, BACKLOG_BYTES // (mean_bytes + 40))
        self.label_backlog = min(LABEL_RECORDS, LABEL_BYTES // (mean_bytes + 40))

    def _contents(self, texts: list[str], labels: list[str]) -> list[dict[str, Any]]:
        """Return the fields of each document's message, but for its id and label."""
        return [{"text": text} for text in texts]

    def training(self) -> list[Record]:
        """Return the first half as labels. Their ids are never scored, or workers would look up their authors."""
        examples = enumerate(zip(self.training_contents, self.training_labels, strict=True), FIRST_TRAINING_ID)
        return [record_of(number, **content, label=label) for number, (content, label) in examples]

    def unlabeled(self, first: int, count: int) -> list[Record]:
        scored = self._scored
        return [record_of(number, **scored[number % len(scored)]) for number in range(first, first + count)]

    def documents_among(self, records: int) -> int:
        """Return how many of the first so many unlabeled records are to be scored."""
        return records

    def labeled(self, first: int, count: int) -> list[Record]:
        """Return labeled records. Texts end in their pass's number, since repeated texts are cheaper to learn."""
        places = ((number, *divmod(number, len(self._scored))) for number in range(first, first + count))
        return [
            record_of(n, text=f"{self._scored[row]['text']} {lap}", label=self._labels[row]) for n, lap, row in places
        ]

    def label_of(self, identifier: str) -> str:
        return self._labels[number_of(identifier) % len(self._labels)]
