"""Reads the latest predictions and dead letters from Kafka, with their text, for the console."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from stream_nb.errors import Unavailable
from stream_nb.features.batch import Batch
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.ledger.claim import Claim
from stream_nb.messages.inputs import Unlabeled, as_name, packed_vector
from stream_nb.messages.prediction import Prediction
from stream_nb.messages.prediction_json import predict_json
from stream_nb.model.model import Model
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import ERASED, Identifier, Identity
from stream_nb.service.learning.copies import Original
from stream_nb.store.build import Superseded
from stream_nb.store.replica import Replica
from stream_nb.web.documents import Documents
from stream_nb.web.ledgers import Decision, Ledgers, fingerprint
from stream_nb.web.marking import (
    SEARCHED_CHARACTERS,
    SHOWN_CHARACTERS,
    Excerpt,
    Piece,
    around_strongest,
    excerpt_of,
    mark,
)
from stream_nb.web.tail import Tail

MAX_SHOWN = 200
PREDICTIONS_SEARCHED = 12_000
DEAD_LETTERS_SEARCHED = 600
DEAD_LETTER_BYTES = 500

_decode_prediction = msgspec.json.Decoder(Prediction).decode


class NearCopy(Struct):
    """A waiting document that is nearly the same as the one shown."""

    id: str
    scored: Original
    author: str | None
    fingerprint: str
    start: str


class Explained(Struct):
    """A prediction with its document, and the evidence marked in the text.

    `prediction` is the one that was published, and `current` is the model's present one.
    `pieces` marks the evidence of `prediction` if it has any, and otherwise that of `current`.
    `document` is null if it was erased, or can no longer be found.
    """

    prediction: Prediction
    timestamp: int | None = None
    document: Excerpt | None = None
    author: str | None = None
    current: Prediction | None = None
    pieces: list[Piece] = []
    labeled: Decision | None = None
    scored: Original | None = None
    fingerprint: str | None = None
    copies: list[NearCopy] = []


class SetAside(Struct):
    """A dead letter, with the start of its value. That is null if the record was erased, or too large to keep."""

    timestamp: int
    error: str
    topic: str
    partition: int
    offset: int
    value: str | None

    @classmethod
    def of(cls, letter: DeadLetter, timestamp: int) -> "SetAside":
        value = None if letter.value is None else letter.value[:DEAD_LETTER_BYTES].decode(errors="replace")
        return cls(timestamp, letter.error, letter.topic, letter.partition, letter.offset, value)


class Feed:
    def __init__(self, deployment: Deployment, replicas: Mapping[str, Replica]) -> None:
        self._deployment, self._settings, self._replicas = deployment, deployment.settings, replicas
        cluster, topic = deployment.cluster, deployment.settings.topic
        self._predictions = Tail(
            cluster, topic("predictions"), PREDICTIONS_SEARCHED, lambda record: _decode_prediction(record.value or b"")
        )
        self._dead_letters = Tail(cluster, topic("dead-letters"), DEAD_LETTERS_SEARCHED, self._parse_letter)
        self._identifier = Identifier(deployment)
        self.documents, self.ledgers = Documents(deployment), Ledgers(deployment)

    def classes(self, name: str) -> list[str]:
        """Return the classes that this process's copy of the model has."""
        model = self._replicas[name].model
        return list(model.counts.names) if model else []

    def predictions(self, name: str, action: str | None, limit: int) -> list[Explained]:
        matching = (seen for seen in self._predictions.newest_first() if is_marked(seen.value, name, action))
        chosen = [(seen.value, seen.timestamp) for seen in islice(matching, limit)]
        if chosen:
            self._deployment.control.refresh()
        return self.explain_published(name, chosen)

    def explain_published(self, name: str, chosen: Sequence[tuple[Prediction, int]]) -> list[Explained]:
        """Return these predictions, each given with its timestamp, with their documents unless those are erased."""
        found = self.documents.find([(prediction.id, timestamp) for prediction, timestamp in chosen])
        removals, items = self._deployment.control.removals(), []
        for (prediction, timestamp), scored in zip(chosen, found, strict=True):
            if scored is None or removals.cover(prediction.id, scored.origin):
                # Both of these quote the document.
                items.append(Explained(replace(prediction, evidence=None, fields=None), timestamp))
            else:
                item = Explained(prediction, timestamp, scored.excerpt, scored.origin.author)
                item.scored, item.fingerprint = place_of(scored.origin), scored.fingerprint
                self._mark(name, self._replicas[name].model, item)
                items.append(item)
        self._add_decisions(name, items)
        return items

    def explain(self, name: str, model: Model, document: Unlabeled) -> Explained:
        """Score and mark a document. Its default id is a content hash, so a second label for it is a correction."""
        content = msgspec.json.encode([document.text, document.features], order="sorted")
        content += packed_vector(document.vector) or b""
        id = as_name(document.id) or f"tried-{xxh3_64_hexdigest(content)}"
        item = Explained(self._score(name, model, id, document), document=excerpt_of(document, SEARCHED_CHARACTERS))
        item.fingerprint = fingerprint(document)
        self._mark(name, model, item)
        self._add_decisions(name, [item])
        return item

    def dead_letters(self, limit: int) -> list[SetAside]:
        if not (latest := [seen.value for seen in self._dead_letters.newest_first()[:limit]]):
            return []
        self._deployment.control.refresh()
        removals = self._deployment.control.removals()
        return [
            replace(shown, error=ERASED, value=None) if identity.is_erased(removals) else shown
            for shown, identity in latest
        ]

    def why_dead_lettered(self, partition: int, offset: int) -> str | None:
        """Return the reason, if this record of `<name>.labeled` is among the latest dead letters."""
        place = self._settings.topic("labeled"), partition, offset
        letters = (seen.value[0] for seen in self._dead_letters.newest_first())
        return next((found.error for found in letters if (found.topic, found.partition, found.offset) == place), None)

    def _parse_letter(self, record: Any) -> tuple[SetAside, Identity]:
        letter = DeadLetter.from_record(record)
        return SetAside.of(letter, record.timestamp), self._identifier.of_dead_letter(letter, record.timestamp)

    def _mark(self, name: str, model: Model | None, item: Explained) -> None:
        if item.document is not None:
            if model is not None:
                item.current = self._score(name, model, item.prediction.id, item.document)
            evidence = item.prediction.evidence or (item.current and item.current.evidence) or []
            spec = self._settings.models[name] if model is None else model.spec  # they differ until a recount ends
            item.pieces = mark(item.document.text or "", spec, evidence)
            if len(item.document.text or "") > SHOWN_CHARACTERS:
                item.pieces = around_strongest(item.pieces)
                item.document = replace(item.document, text="".join(piece.text for piece in item.pieces), whole=False)

    def _score(self, name: str, model: Model, id: str, document: Unlabeled | Excerpt) -> Prediction:
        listed = self._settings.listed_classes
        return predict_json(
            name,
            model,
            Batch([document]),
            [id],
            evidence="always",
            listed_classes=listed,
            gate=self._replicas[name].gate,
            is_traffic=False,
        ).decode()[0]

    def _add_decisions(self, name: str, items: list[Explained]) -> None:
        with suppress(Superseded, Unavailable):  # scoring a text must still work while Redis is down
            decisions = self.ledgers.view(name).decisions([item.prediction.id for item in items])
            for item in items:
                item.labeled = decisions.get(item.prediction.id)


def place_of(document: Claim) -> Original:
    return Original(*document.position, document.timestamp)


def is_marked(prediction: Prediction, model: str, action: str | None) -> bool:
    taken = prediction.action or prediction.shadow_action
    return prediction.model == model and (action in (None, taken) or (action == "audit" and prediction.audit))
