"""The predict agent's work: a fetch of documents in, their predictions acknowledged."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from kafka.structs import OffsetAndMetadata

from stream_nb.cluster.client import Headers, partition_of
from stream_nb.cluster.dead_letters import DeadLetter, send_dead_letters
from stream_nb.errors import Unavailable
from stream_nb.messages import NO_CONTENT, Unlabeled, as_name, position_id
from stream_nb.model.batch import Batch
from stream_nb.model.model import Model
from stream_nb.model.predictions import predict_json
from stream_nb.service import metrics
from stream_nb.service.background import Background, Stopped
from stream_nb.service.deployment import Deployment
from stream_nb.service.indexer import Indexer
from stream_nb.service.slices import Run
from stream_nb.store.replica import Replica
from stream_nb.streaming.outbox import Outbox, Records
from stream_nb.streaming.transport import Commit, Partition, Wanted

log = logging.getLogger(__name__)

CHUNK_RECORDS, CHUNK_BYTES = 2048, 300_000  # scored at once; small enough to stay in the processor's cache
MAX_CARRIED_BYTES = 500_000  # of a key, and of the passed headers: a prediction must always fit its topic

_key, _value, _headers, _offset = map(attrgetter, ("key", "value", "headers", "offset"))


class Piece(NamedTuple):
    """Consecutive documents of one partition, as columns."""

    partition: int
    keys: list[bytes | None]
    headers: list[Headers] | None
    documents: list[Unlabeled]
    ids: list[str]
    invalid: list[int]
    size: int


class Predictor:
    def __init__(
        self, deployment: Deployment, replicas: Mapping[str, Replica], indexer: Indexer, background: Background
    ) -> None:
        self._deployment, self._settings = deployment, deployment.settings
        self._replicas, self._indexer, self._background = replicas, indexer, background
        self._decoders = deployment.decoders("unlabeled", Unlabeled)
        self._outbox = Outbox(deployment.settings)
        self._passed = frozenset(deployment.settings.pass_headers)

    def mark_start(self) -> None:
        """With `start = "latest"`, commits the ends of topics that the group has never read."""
        deployment, group = self._deployment, self._deployment.group("predict")
        read = {partition.topic for partition in deployment.cluster.committed(group)}
        new = [found for found in deployment.logs("unlabeled") if found.topic not in read]
        if self._settings.start == "latest" and new:
            ends = deployment.cluster.offsets(new, "end")
            offsets = {partition_of(key): OffsetAndMetadata(end, "", -1) for key, end in ends.items()}
            with suppress(Unavailable), deployment.cluster.admin() as admin:  # refused once a worker has joined
                admin.alter_group_offsets(group, offsets)

    def positions(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        deployment, logs = self._deployment, self._deployment.logs("unlabeled")
        committed = deployment.cluster.committed(deployment.group("predict"))
        first, written = deployment.cluster.offsets(logs, "first"), deployment.cluster.offsets(logs, "written")
        positions = {}
        for key, start in first.items():
            if (partition := partition_of(key)) in partitions:
                offset = committed[partition].offset if partition in committed else start
                if not start <= offset <= written[key]:
                    log.warning("%s partition %d no longer has offset %d; going on from %d", *partition, offset, start)
                    offset = start
                positions[tuple(partition)] = offset
        if len(positions) < len(partitions):
            raise Unavailable("Kafka has yet to report a new partition")
        return positions

    async def predict(self, runs: list[Run], wanted: Wanted) -> dict[Partition, Commit]:
        filled = [run for run in runs if run.records]
        for run in runs:
            if not run.records:
                self._indexer.note(run.topic, run.partition, run.start, run.end, [], [], 0)
        if filled:
            models = await self._ready_models(wanted)
            output: dict[int, Records] = defaultdict(Records)
            dead: list[DeadLetter] = []
            for chunk in _chunks(piece for run in filled for piece in self._pieces(run, dead)):
                self._score(models, chunk, output)
                await asyncio.sleep(0)
            if dead:
                await asyncio.to_thread(self._background.patiently, lambda: self._dead_letter(dead), wanted)
            await self._outbox.send(output, wanted)
            self._measure(filled, sum(len(records.keys) for records in output.values()) // len(models))
        return {(run.topic, run.partition): (run.end, "") for run in runs}

    async def _ready_models(self, wanted: Wanted) -> dict[str, Model]:
        """Until every model is ready, documents wait in Kafka."""
        while True:
            models = {name: model for name, replica in self._replicas.items() if (model := replica.model) is not None}
            if len(models) == len(self._replicas):
                return models
            if not wanted() or self._background.stopping.is_set():
                raise Stopped
            await asyncio.sleep(0.02)

    def _pieces(self, run: Run, dead: list[DeadLetter]) -> Iterator[Piece]:
        records, values = run.records, list(map(_value, run.records))
        if None in values:
            records = [record for record in records if record.value is not None]
            self._indexer.count("tombstones", len(values) - len(records))
            values = list(map(_value, records))
        size = sum(map(len, values))
        step = max(1, min(CHUNK_RECORDS, CHUNK_BYTES * len(values) // (size + 1)))
        ids: list[str] = []
        for start in range(0, len(values), step):
            part = slice(start, start + step)
            piece = self._decode(run, records[part], values[part], size * len(values[part]) // len(values), dead)
            ids += piece.ids
            yield piece
        gapless = len(records) == run.end - run.start
        offsets = range(run.start, run.end) if gapless else list(map(_offset, records))
        self._indexer.note(run.topic, run.partition, run.start, run.end, ids, offsets, run.records[0].timestamp)

    def _decode(
        self, run: Run, records: Sequence[Any], values: list[bytes], size: int, dead: list[DeadLetter]
    ) -> Piece:
        keys = list(map(_key, records))
        documents, errors = self._decoders[run.topic].decode_all(keys, values)
        ids: list[Any] = [document.id for document in documents]
        for row in [row for row, d in enumerate(documents) if d.text is None or type(d.id) is not str or not d.id]:
            document = documents[row]
            ids[row] = as_name(document.id) or position_id(run.topic, run.partition, records[row].offset)
            if document.text is None and document.features is None:
                errors.setdefault(row, NO_CONTENT)
        headers: list[Headers] | None = None
        if self._passed and any(map(_headers, records)):
            headers = [[header for header in record.headers if header[0] in self._passed] for record in records]
            for row, passed in enumerate(headers):
                if sum(len(name) + len(value or b"") for name, value in passed) > MAX_CARRIED_BYTES // 2:
                    headers[row], errors[row] = [], "the headers are too large to pass on; shorten them"
        if max(map(len, filter(None, keys)), default=0) > MAX_CARRIED_BYTES:
            for row in [row for row, key in enumerate(keys) if key and len(key) > MAX_CARRIED_BYTES]:
                keys[row], errors[row] = None, f"the key is over {MAX_CARRIED_BYTES} bytes; shorten it"
        for row, error in errors.items():
            record = records[row]
            dead.append(DeadLetter(error, run.topic, run.partition, record.offset, record.key, record.value))
        return Piece(run.partition, keys, headers, documents, ids, list(errors), size)

    def _score(self, models: Mapping[str, Model], chunk: list[Piece], output: dict[int, Records]) -> None:
        documents: list[Unlabeled] = []
        ids: list[str] = []
        invalid: list[int] = []
        for piece in chunk:
            invalid += [len(ids) + row for row in piece.invalid]
            documents += piece.documents
            ids += piece.ids
        batch, settings = Batch(documents), self._settings
        for name, model in models.items():
            values = predict_json(
                name,
                model,
                batch,
                ids,
                evidence=settings.evidence,
                listed_classes=settings.listed_classes,
                invalid=invalid,
            ).values()
            start = 0
            for piece in chunk:
                output[piece.partition].extend(piece.keys, values[start : start + len(piece.ids)], piece.headers)
                start += len(piece.ids)

    def _dead_letter(self, letters: list[DeadLetter]) -> None:
        send_dead_letters(self._deployment.cluster, self._settings.topic("dead-letters"), letters)
        metrics.dead_letters.labels("unlabeled").inc(len(letters))

    def _measure(self, runs: list[Run], documents: int) -> None:
        metrics.records.labels("unlabeled").inc(sum(len(run.records) for run in runs))
        metrics.latency.observe(max(0.0, time.time() - min(run.records[0].timestamp for run in runs) / 1000))
        for name in self._replicas:
            metrics.predictions.labels(name).inc(documents)


def _chunks(pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    """Small pieces are scored together, so that many quiet partitions cost no more than one busy one."""
    chunk: list[Piece] = []
    records = size = 0
    for piece in pieces:
        chunk.append(piece)
        records, size = records + len(piece.ids), size + piece.size
        if 2 * records >= CHUNK_RECORDS or 2 * size >= CHUNK_BYTES:
            yield chunk
            chunk, records, size = [], 0, 0
    if chunk:
        yield chunk
