"""A steady stream of labels and documents, and a record of what Kafka acknowledged."""

import itertools
import json
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, Message, Producer

from benchmarks.faults.expectation import RANKS, Claim, vector_of
from benchmarks.faults.workers import SIGNATURE_HEADERS

TICK = 0.1  # seconds; each tick costs the brokers a replicated write to every partition
LABELS_PER_TICK, DOCUMENTS_PER_TICK = 6, 4
CLASSES = ("ham", "spam", "scam")
AUTHORS = 40
WORDS = ["".join(letters) for letters in itertools.product("bdkmt", "aeiou", "lnrs", "aeio")]
MALFORMED = (b"{", b"[1]", b'{"text": 5, "label": "ham"}', b"\xff")
LABEL_MIX = {"new": 50, "repeat": 10, "correction": 14, "edit": 5, "withdrawal": 8, "late": 8, "early": 3, "bad": 2}
OUTAGE_MS = 300_000


class Document(NamedTuple):
    id: str
    text: str
    author: str

    def message(self) -> dict[str, Any]:
        return {**self._asdict(), "vector": vector_of(self.text)}


class Load:
    """Sends from a thread of its own. Read `claims`, `documents` and `malformed` only inside `held()`."""

    def __init__(self, brokers: str, name: str, partitions: int, seed: float) -> None:
        self._brokers, self._name, self.partitions = brokers, name, partitions
        self._random, self._serials = random.Random(seed), itertools.count()
        self._sending, self._closed = threading.RLock(), threading.Event()
        self._failures: list[KafkaError] = []
        # Few enough that claims on one id often meet, on different partitions.
        self._labeled: deque[tuple[Document, dict[str, Any]]] = deque(maxlen=300)
        self._scored: deque[Document] = deque(maxlen=300)
        self._producer = self._connect()
        self.claims: list[Claim] = []
        self.documents: set[bytes] = set()  # like `malformed`, by record key
        self.malformed: set[bytes] = set()
        self.sent = Counter[str]()  # labels and removals, by kind
        self.records = Counter[str]()  # by topic, acknowledged or not
        self.authors = [f"author{number}" for number in range(AUTHORS)]
        self.retired: list[str] = []
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Pause the background sending, and wait until Kafka has acknowledged everything sent so far."""
        with self._sending:
            if not self._thread.is_alive():
                raise RuntimeError("the load has stopped")
            self.flush()
            yield

    def flush(self) -> None:
        self._producer.flush()
        if self._failures:
            raise RuntimeError(f"Kafka did not take the load: {self._failures[0]}")

    def reconnect(self, partitions: int) -> None:
        """Replace the producer, after the topics were recreated or given more partitions."""
        with self.held():
            flushed, self._producer, self.partitions = self._producer, self._connect(), partitions
            flushed.close()

    def close(self) -> None:
        self._closed.set()
        self._thread.join(5)
        self._producer.purge()  # a run may fail while Kafka is down
        self._producer.close()

    def forget_source(self, source: str) -> None:
        self.claims = [claim for claim in self.claims if claim.source != source]

    def forget_author(self, author: str) -> None:
        with self.held():
            self.claims = [claim for claim in self.claims if claim.author != author]
            self._stop_late_labels(author)

    def retire_author(self) -> str:
        """Return an author of whom nothing more will be sent, so that their erasure needs no pause in the load."""
        with self.held():
            self.retired.append(author := self.authors.pop(self._random.randrange(len(self.authors))))
            self._labeled = deque((pair for pair in self._labeled if pair[0].author != author), self._labeled.maxlen)
            self._stop_late_labels(author)
            self.sent["erasure"] += 1
        return author

    def _stop_late_labels(self, author: str) -> None:
        """Send no more late labels for this author's documents, which they would rightly no longer find."""
        self._scored = deque((found for found in self._scored if found.author != author), self._scored.maxlen)

    def probe(self) -> dict[bytes, str]:
        """Send a document to every partition, and return their texts by key."""
        with self.held():
            documents = [self._new_document() for _ in range(self.partitions)]
            return {self._send_document(found, at): found.text for at, found in enumerate(documents)}

    def send_doomed_labels(self) -> None:
        """Send a label to every partition that the caller will delete from Kafka before any worker reads it."""
        for partition in range(self.partitions):
            self._send("labeled", self._new_document().message() | {"label": "doomed"}, partition)
        self.flush()

    def _connect(self) -> Producer:
        # Idempotent, with a long time-out, so that each record is written once and its offset is known.
        # Not kafka-python's producer: it hung in a run that killed a broker, and the cause is unknown.
        once = {"enable.idempotence": True, "message.timeout.ms": OUTAGE_MS}
        prompt = {"linger.ms": 10, "reconnect.backoff.max.ms": 500, "topic.metadata.refresh.interval.ms": 2000}
        return Producer({"bootstrap.servers": self._brokers, "log_level": 0, **once, **prompt})

    def _run(self) -> None:
        while not self._closed.wait(TICK):
            with self._sending:
                for kind in self._random.choices(list(LABEL_MIX), list(LABEL_MIX.values()), k=LABELS_PER_TICK):
                    self._send_label(kind if self._labeled and self._scored else "new")
                for _ in range(DOCUMENTS_PER_TICK):
                    self._scored.append(self._new_document())
                    self._send_document(self._scored[-1])

    def _new_document(self) -> Document:
        words = [WORDS[int(len(WORDS) * self._random.random() ** 2)] for _ in range(self._random.randint(3, 9))]
        return Document(f"d{next(self._serials)}", " ".join(words), self._random.choice(self.authors))

    def _send_label(self, kind: str) -> None:
        choice = self._random.choice
        self.sent[kind] += 1
        if kind == "bad":
            self.malformed.add(self._send("labeled", choice(MALFORMED)))
            self.malformed.add(key := self._send("unlabeled", choice(MALFORMED)))
            self.documents.add(key)
            return
        verdict: dict[str, Any] = {"label": choice(CLASSES), "source": choice(list(RANKS))}
        if self._random.random() < 0.1:  # decided a while ago, so it may lose to a claim that arrived first
            verdict["time"] = time.time_ns() // 1_000_000 - self._random.randrange(3000)
        if kind in ("new", "early"):
            document = self._new_document()
        elif kind == "late":
            document = choice(self._scored)
        else:
            document, earlier = choice(self._labeled)
            verdict |= {"repeat": earlier, "withdrawal": {"label": None}}.get(kind, {})
            if kind == "edit":
                document = document._replace(text=self._new_document().text)

        def note(record: Message) -> None:
            place = verdict.get("time", record.timestamp()[1]), record.partition(), record.offset()
            self.claims.append(Claim(*document, verdict["label"], verdict["source"], *place))

        if kind in ("late", "early"):
            self._send("labeled", {"id": document.id} | verdict, note=note)
        else:
            self._send("labeled", document.message() | verdict, note=note)
            self._labeled.append((document, verdict))
        if kind == "early":
            self._send_document(document)

    def _send_document(self, document: Document, partition: int | None = None) -> bytes:
        self.documents.add(key := self._send("unlabeled", document.message(), partition))
        return key

    def _send(
        self,
        role: str,
        message: dict[str, Any] | bytes,
        partition: int | None = None,
        note: Callable[[Message], object] = lambda _: None,
    ) -> bytes:
        """Send one record and return its key, which is its partition and a serial number."""
        partition = self._random.randrange(self.partitions) if partition is None else partition
        self.records[role] += 1
        key = f"{partition}:{next(self._serials)}".encode()
        value = message if isinstance(message, bytes) else json.dumps(message).encode()
        headers = [(name, b"") for name in SIGNATURE_HEADERS] if role == "unlabeled" else []

        def report(error: KafkaError | None, record: Message) -> object:
            return self._failures.append(error) if error else note(record)

        self._producer.produce(f"{self._name}.{role}", value, key, partition, headers=headers, on_delivery=report)
        return key
