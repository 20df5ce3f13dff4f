"""The predict agent: scores each fetch of documents and publishes the predictions."""

import asyncio
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_nb.arrays import Ints
from stream_nb.features.batch import Batch
from stream_nb.kafka.dead_letters import DeadLetter, send_dead_letters
from stream_nb.kafka.record_kernels import OFFSET, TIMESTAMP, VALUE, VALUE_END
from stream_nb.kafka.records import Partition, PartitionFetch, Records, Replies, read_runs
from stream_nb.ledger.claim_batch import hash_ids
from stream_nb.messages.inputs import NO_CONTENT, Unlabeled, as_name, position_id
from stream_nb.messages.prediction import Encoded
from stream_nb.messages.prediction_json import predict_json
from stream_nb.model.model import Model
from stream_nb.service import metrics
from stream_nb.service.background import Background, Stopped
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.indexer import Indexer
from stream_nb.service.learning.slices import Behind
from stream_nb.store.replica import Replica
from stream_nb.worker.partition_progress import PartitionProgress
from stream_nb.worker.predict_offsets import PredictOffsets
from stream_nb.worker.producer import MAX_CARRIED_BYTES, PredictionProducer
from stream_nb.worker.transport import Commit, StillAssigned

CHUNK_RECORDS, CHUNK_BYTES = 1536, 800_000  # scored at once; small enough to stay in the processor's cache


class Fetched(NamedTuple):
    """The documents fetched from some partitions of one topic."""

    records: Records
    runs: list[PartitionFetch]
    run_ends: list[int]

    def position(self, row: int) -> tuple[str, int, int]:
        run = self.runs[bisect_right(self.run_ends, row)]
        return run.topic, run.partition, self.records.table.item(row, OFFSET)


class Predictor:
    def __init__(
        self,
        deployment: Deployment,
        replicas: Mapping[str, Replica],
        indexer: Indexer,
        background: Background,
        offsets: PredictOffsets,
        progress: PartitionProgress,
    ) -> None:
        self._deployment, self._settings = deployment, deployment.settings
        self._replicas, self._indexer, self._background = replicas, indexer, background
        self._decoders = deployment.decoders("unlabeled", Unlabeled)
        self._producer = PredictionProducer(deployment, progress.task)
        self._offsets, self._progress = offsets, progress

    async def predict(self, runs: list[PartitionFetch], still_assigned: StillAssigned) -> dict[Partition, Commit]:
        epochs = self._offsets.epochs
        if (moved := epochs.with_new_leader(runs)) and await self._retry(
            lambda: epochs.truncated(moved), still_assigned
        ):
            raise Behind
        by_topic: dict[str, list[PartitionFetch]] = defaultdict(list)
        for run in runs:
            if run.batches:
                by_topic[run.topic].append(run)
            else:
                self._indexer.note(run)
        if by_topic:
            models = await self._ready_models(still_assigned)
            for own in by_topic.values():
                await self._answer(models, own, still_assigned)
        epochs.note(runs)
        return self._offsets.commits(runs)

    async def _retry(self, work: Callable[[], object], still_assigned: StillAssigned) -> object:
        return await asyncio.to_thread(self._background.retry, work, still_assigned, self._progress.task)

    async def _ready_models(self, still_assigned: StillAssigned) -> dict[str, Model]:
        """Wait until every model is ready, and return them. Documents stay in Kafka meanwhile."""
        while True:
            models = {name: model for name, replica in self._replicas.items() if (model := replica.model) is not None}
            if len(models) == len(self._replicas):
                return models
            if not still_assigned() or self._background.stopping.is_set():
                raise Stopped
            await asyncio.sleep(0.02)

    async def _answer(
        self, models: Mapping[str, Model], runs: list[PartitionFetch], still_assigned: StillAssigned
    ) -> None:
        """Score one topic's partitions together, so that many quiet ones cost no more than a busy one."""
        fetched = self._without_tombstones(*read_runs(runs), runs)
        table, settings = fetched.records.table, self._settings
        encoded: dict[str, list[Encoded]] = {name: [] for name in models}
        predict = partial(predict_json, evidence=settings.evidence, listed_classes=settings.listed_classes)
        dead: list[DeadLetter] = []
        hashes = np.zeros(len(table), np.uint64)
        for start, end in _chunks(table):
            documents, ids, invalid = self._decode(fetched, start, end, dead)
            batch = Batch(documents)
            for name, model in models.items():
                encoded[name].append(predict(name, model, batch, ids, invalid=invalid))
            if settings.late_documents:
                hashes[start:end] = hash_ids(ids)
            self._progress.advance()
            await asyncio.sleep(0)
        if dead:
            await self._retry(lambda: self._dead_letter(dead), still_assigned)

        replies = [_joined(fetched.records, parts) for parts in encoded.values()]
        output = {}
        for run, (start, end) in zip(runs, pairwise([0, *fetched.run_ends]), strict=True):
            since = int(table[start, TIMESTAMP]) if start < end else 0
            self._indexer.note(run, hashes[start:end], table[start:end, OFFSET], since)
            output[run.partition] = [own.part(start, end) for own in replies]
        await self._producer.send(output, still_assigned)
        if len(table):
            metrics.latency.observe(max(0.0, time.time() - table[:, TIMESTAMP].min() / 1000))
        for name in models:
            metrics.predictions.labels(name).inc(len(table))

    def _without_tombstones(self, records: Records, run_ends: list[int], runs: list[PartitionFetch]) -> Fetched:
        metrics.records.labels("unlabeled").inc(len(records.table))
        tombstones = np.flatnonzero(records.table[:, VALUE] < 0)
        if len(tombstones):
            self._indexer.count("tombstones", len(tombstones))
            records = Records(records.data, np.delete(records.table, tombstones, axis=0))
            run_ends = (run_ends - tombstones.searchsorted(run_ends)).tolist()
        return Fetched(records, runs, run_ends)

    def _decode(
        self, fetched: Fetched, start: int, end: int, dead: list[DeadLetter]
    ) -> tuple[list[Unlabeled], list[str], list[int]]:
        """Return the documents, their ids and the invalid rows. Add the invalid rows' dead letters to `dead`."""
        records, decoder = fetched.records.part(start, end), self._decoders[fetched.runs[0].topic]
        documents, errors = records.decode(decoder)
        ids: list[Any] = [document.id for document in documents]
        for row in [row for row, d in enumerate(documents) if d.text is None or type(d.id) is not str or not d.id]:
            document = documents[row]
            ids[row] = as_name(document.id) or position_id(*fetched.position(start + row))
            if document.text is None and document.features is None:
                errors.setdefault(row, NO_CONTENT)
        overloaded = np.flatnonzero(records.carried_bytes() > MAX_CARRIED_BYTES).tolist()
        for row in overloaded:
            errors[row] = f"the key and headers are over {MAX_CARRIED_BYTES} bytes; shorten them"
        if errors:
            dead += [
                DeadLetter(why, *fetched.position(start + row), records.key(row), records.value(row))
                for row, why in errors.items()
            ]
            records.unload(overloaded)
        return documents, ids, list(errors)

    def _dead_letter(self, letters: list[DeadLetter]) -> None:
        send_dead_letters(self._deployment.cluster, self._settings.topic("dead-letters"), letters)
        metrics.dead_letters.labels("unlabeled").inc(len(letters))


def _chunks(table: Ints) -> Iterator[tuple[int, int]]:
    start, byte_ends = 0, table[:, VALUE_END]
    while start < len(table):
        near = byte_ends[start : start + CHUNK_RECORDS]
        end = start + max(1, int(near.searchsorted(table[start, VALUE] + CHUNK_BYTES)))
        yield start, end
        start = end


def _joined(records: Records, parts: list[Encoded]) -> Replies:
    shifts = accumulate((len(part.buffer) for part in parts), initial=0)
    ends = [part.ends + shift for part, shift in zip(parts, shifts, strict=False)]
    return Replies(records, b"".join(part.buffer for part in parts), np.concatenate([np.zeros(1, np.int64), *ends]))
