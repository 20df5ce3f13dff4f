"""Predictions from this process's replicas. Nothing here waits for Redis or Kafka."""

import asyncio
from collections.abc import Mapping

from stream_nb.errors import Unavailable
from stream_nb.features.batch import Batch
from stream_nb.messages.decoding import Decoded
from stream_nb.messages.input_decoder import topic_decoder
from stream_nb.messages.inputs import NO_CONTENT, Unlabeled
from stream_nb.messages.prediction import EvidenceMode
from stream_nb.messages.prediction_json import predict_json
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.model.model import Model
from stream_nb.settings import Settings
from stream_nb.store.replica import Replica
from stream_nb.web.bodies import invalid_item, split_messages

INLINE_BYTES = 65_536  # scored in about a millisecond


class Scorer:
    def __init__(self, settings: Settings, replicas: Mapping[str, Replica]) -> None:
        self._settings, self._replicas = settings, replicas
        self._decoder = topic_decoder((), Unlabeled, settings.limits.document_bytes, None, settings.pass_fields)

    def models(self, only: str | None = None) -> dict[str, Model]:
        models = {}
        for name in self._replicas if only is None else [self._settings.model_named(only)]:
            if (model := self._replicas[name].model) is None:
                raise Unavailable(
                    f"model {name} is not ready; check that Redis and a worker run (`stream-nb status`), and try again"
                )
            models[name] = model
        return models

    def documents(self, body: bytes) -> list[Unlabeled]:
        return self._decode(body).messages

    def _decode(self, body: bytes) -> Decoded[Unlabeled]:
        values = split_messages(body, self._settings)
        documents, errors, *_ = decoded = self._decoder.decode_all(ListedRecords(values))
        for index in [index for index, document in enumerate(documents) if document.text is None]:
            if not documents[index].has_document:
                raise invalid_item(index, len(values), errors.get(index, NO_CONTENT))
        return decoded

    async def answer(self, body: bytes, only: str | None, evidence: EvidenceMode) -> bytes:
        """Return the predictions as JSON. Score on the event loop, unless that may be slow or a model is busy."""
        models = self.models(only)
        if len(body) <= INLINE_BYTES and not any(model.spec.encoder for model in models.values()):
            held = [model.lock for model in models.values() if model.lock.acquire(blocking=False)]
            try:
                if len(held) == len(models):
                    return self._answer(body, models, evidence)
            finally:
                for lock in held:
                    lock.release()
        return await asyncio.to_thread(self._answer, body, models, evidence)

    def _answer(self, body: bytes, models: Mapping[str, Model], evidence: EvidenceMode) -> bytes:
        documents, *_, passed = self._decode(body)
        ids = [str(index if document.id in (None, "") else document.id) for index, document in enumerate(documents)]
        unnamed = [index for index, document in enumerate(documents) if document.id in (None, "")]
        batch, listed = Batch(documents), self._settings.listed_classes
        encoded = [
            predict_json(
                name,
                model,
                batch,
                ids,
                evidence=evidence,
                listed_classes=listed,
                unnamed=unnamed,
                gate=self._replicas[name].gate,
                passed=passed,
            )
            for name, model in models.items()
        ]
        if len(encoded) == 1:
            return b'{"predictions":%b}' % encoded[0].as_array()
        by_document = zip(*(found.values() for found in encoded), strict=True)
        return b'{"predictions":[%b]}' % b",".join(map(b",".join, by_document))
