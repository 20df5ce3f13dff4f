"""A corpus as Kafka records: its first half trains, and its second half repeats under new ids."""

import itertools
from pathlib import Path

import msgspec

from benchmarks.accuracy import Corpus

Record = tuple[bytes, bytes]  # key and value

ID_PREFIX = "document-"
FIRST_TRAINING_ID = 900_000_000
# A contender is paused while a backlog is written, which must take less than any of its time-outs.
BACKLOG_RECORDS, BACKLOG_BYTES = 300_000, 120_000_000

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
        texts, half = [message["text"] for message in corpus.messages], len(corpus.labels) // 2
        self.training_texts, self.training_labels = texts[:half], corpus.labels[:half]
        self._texts, self._labels = texts[half:], corpus.labels[half:]
        mean_bytes = sum(len(text.encode()) for text in self._texts) // len(self._texts)
        self.largest_backlog = min(BACKLOG_RECORDS, BACKLOG_BYTES // (mean_bytes + 50))

    def training(self) -> list[Record]:
        """Return the first half as labels. Their ids are never scored, or workers would look up their authors."""
        examples = enumerate(zip(self.training_texts, self.training_labels, strict=True), FIRST_TRAINING_ID)
        return [record_of(number, text=text, label=label) for number, (text, label) in examples]

    def unlabeled(self, first: int, count: int) -> list[Record]:
        texts = self._texts
        return [record_of(number, text=texts[number % len(texts)]) for number in range(first, first + count)]

    def labeled(self, first: int, count: int) -> list[Record]:
        """Return labeled records. Texts end in their pass's number, since repeated texts are cheaper to learn."""
        places = ((number, *divmod(number, len(self._texts))) for number in range(first, first + count))
        return [record_of(n, text=f"{self._texts[row]} {lap}", label=self._labels[row]) for n, lap, row in places]

    def label_of(self, identifier: str) -> str:
        return self._labels[number_of(identifier) % len(self._labels)]
