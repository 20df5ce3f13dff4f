"""Reads the latest predictions and dead letters from Kafka, with their text, for the console."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from stream_nb.errors import Unavailable
from stream_nb.features.batch import Batch
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.ledger.claim import Claim, counted
from stream_nb.ledger.late_labels import version_at
from stream_nb.messages.inputs import Unlabeled, as_name
from stream_nb.messages.prediction import Prediction
from stream_nb.messages.prediction_json import predict_json
from stream_nb.model.model import Model
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import ERASED, Identifier, Identity
from stream_nb.service.late_labels.lookup import scored_documents
from stream_nb.store.build import Superseded
from stream_nb.store.replica import Replica
from stream_nb.web.marking import Excerpt, Piece, excerpt_of, mark
from stream_nb.web.tail import Seen, Tail

MAX_SHOWN = 200
PREDICTIONS_SEARCHED = 12_000
DEAD_LETTERS_SEARCHED = 600
REMEMBERED_DOCUMENTS = 1000
DEAD_LETTER_BYTES = 500
INDEXING_SECONDS = 0.5  # how long a scored document may take to enter the index by id

_decode_prediction = msgspec.json.Decoder(Prediction).decode


class Decision(Struct):
    """The label that counts now."""

    label: str
    source: str | None


class Explained(Struct):
    """A prediction with its document, and the evidence marked in the text.

    `prediction` is the one that was published, and `current` is the model's present one for the excerpt.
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


class SetAside(Struct):
    """A dead letter, with the start of its value. That is null if the record was erased, or too large to keep."""

    timestamp: int
    error: str
    topic: str
    partition: int
    offset: int
    value: str | None


class _ScoredDocument(NamedTuple):
    origin: Claim  # without its text or features; kept to check whether it has been erased since
    excerpt: Excerpt


class Feed:
    def __init__(self, deployment: Deployment, replicas: Mapping[str, Replica]) -> None:
        self._deployment, self._settings, self._replicas = deployment, deployment.settings, replicas
        cluster, topic = deployment.cluster, deployment.settings.topic
        self._predictions = Tail(
            cluster, topic("predictions"), PREDICTIONS_SEARCHED, lambda record: _decode_prediction(record.value or b"")
        )
        self._dead_letters = Tail(cluster, topic("dead-letters"), DEAD_LETTERS_SEARCHED, self._parse_letter)
        self._identifier = Identifier(deployment)
        self._lookup_lock = threading.Lock()
        self._found: dict[tuple[str, int], _ScoredDocument] = {}  # by a prediction's id and timestamp

    def predictions(self, name: str, action: str | None, limit: int) -> list[Explained]:
        matching = (seen for seen in self._predictions.newest_first() if _matches(seen.value, name, action))
        chosen = list(islice(matching, limit))
        if not chosen:
            return []
        time.sleep(min(INDEXING_SECONDS, max(0.0, chosen[0].timestamp / 1000 + INDEXING_SECONDS - time.time())))
        found = self._documents(chosen)
        self._deployment.control.refresh()
        removals, items = self._deployment.control.removals(), []
        for seen, document in zip(chosen, found, strict=True):
            if document is None or removals.cover(seen.value.id, document.origin):
                items.append(
                    Explained(replace(seen.value, evidence=None, fields=None), seen.timestamp)
                )  # evidence quotes the text
            else:
                items.append(Explained(seen.value, seen.timestamp, document.excerpt, document.origin.author))
        model = self._replicas[name].model
        for item in items:
            self._mark(name, model, item)
        self._add_decisions(name, items)
        return items

    def explain(self, name: str, model: Model, document: Unlabeled) -> Explained:
        """Score and mark a document. Its default id is a content hash, so a second label for it is a correction."""
        content = msgspec.json.encode([document.text, document.features], order="sorted")
        id = as_name(document.id) or f"tried-{xxh3_64_hexdigest(content)}"
        item = Explained(self._score(name, model, id, document), document=excerpt_of(document))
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

    def _parse_letter(self, record: Any) -> tuple[SetAside, Identity]:
        letter = DeadLetter.from_record(record)
        value = None if letter.value is None else letter.value[:DEAD_LETTER_BYTES].decode(errors="replace")
        shown = SetAside(record.timestamp, letter.error, letter.topic, letter.partition, letter.offset, value)
        return shown, self._identifier.of_dead_letter(letter, record.timestamp)

    def _documents(self, chosen: Sequence[Seen[Prediction]]) -> list[_ScoredDocument | None]:
        deployment, requested = self._deployment, [(seen.value.id, seen.timestamp) for seen in chosen]
        with self._lookup_lock:
            missing = [key for key in requested if key not in self._found]
            keys = [key for log in deployment.logs("unlabeled") for key in log.keys] if missing else []
            versions: dict[str, list[Claim]] = {}
            for id, version in scored_documents(deployment, [id for id, _ in missing], keys):
                versions.setdefault(id, []).append(version)
            for id, timestamp in missing:
                if id in versions:
                    version = version_at(timestamp, versions[id])
                    self._found[id, timestamp] = _ScoredDocument(
                        replace(version, text=None, features=None), excerpt_of(version)
                    )
            found = list(map(self._found.get, requested))
            self._found = dict(list(self._found.items())[-REMEMBERED_DOCUMENTS:])
            return found

    def _mark(self, name: str, model: Model | None, item: Explained) -> None:
        if item.document is not None:
            if model is not None:
                item.current = self._score(name, model, item.prediction.id, item.document)
            evidence = item.prediction.evidence or (item.current and item.current.evidence) or []
            spec = self._settings.models[name] if model is None else model.spec  # they differ until a recount ends
            item.pieces = mark(item.document.text or "", spec, evidence)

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
            if build := self._deployment.catalogs[name].learning():
                pages = self._replicas[name].follower(build).pages.read_all([item.prediction.id for item in items])
                histories = {id: history for page in pages for id, history in page.items()}
                for item in items:
                    claim = counted(histories.get(item.prediction.id, []), build.plan.recipe.ranks)
                    item.labeled = Decision(claim.label, claim.source) if claim and claim.label else None


def _matches(prediction: Prediction, model: str, action: str | None) -> bool:
    taken = prediction.action or prediction.shadow_action
    return prediction.model == model and (action in (None, taken) or (action == "audit" and prediction.audit))
