"""The predict agent: scores each fetch of documents and publishes the predictions."""

import asyncio
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple, get_args

import numpy as np

from stream_nb.arrays import Ids, Ints
from stream_nb.features.batch import Batch
from stream_nb.kafka.dead_letters import DeadLetter, send_dead_letters
from stream_nb.kafka.record_kernels import OFFSET, TIMESTAMP, VALUE, VALUE_END
from stream_nb.kafka.records import (
    Partition,
    PartitionFetch,
    Records,
    Replies,
    decompressed_parts,
    read_runs,
    small_parts,
)
from stream_nb.ledger.claim_batch import hash_ids
from stream_nb.messages.decoding import Decoded, without_waiting
from stream_nb.messages.inputs import NO_CONTENT, Unlabeled, as_name, position_id
from stream_nb.messages.policy import ALLOW
from stream_nb.messages.prediction import Action
from stream_nb.messages.prediction_json import predict_json
from stream_nb.model.model import Model
from stream_nb.native.string_lists import lengths_of
from stream_nb.service import metrics
from stream_nb.service.background import Background, Result, Stopped
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.indexer import NOTHING, Indexer
from stream_nb.service.learning.slices import Behind
from stream_nb.store.replica import Replica
from stream_nb.worker.partition_progress import PartitionProgress
from stream_nb.worker.predict_offsets import PredictOffsets
from stream_nb.worker.producer import MAX_CARRIED_BYTES, PredictionProducer
from stream_nb.worker.transport import Commit, StillAssigned
from stream_nb.worker.unknown_words import UnknownWords

CHUNK_RECORDS, CHUNK_BYTES = 4096, 1_200_000  # scored at once; small enough, once decoded, for the processor's cache
DOCUMENT_BYTES, FEATURE_BYTES = 300, 80  # about what each takes once decoded, beside any text
LEAST_GROWTH = 0.1  # so a chunk has at most ten times CHUNK_BYTES before it is decoded
ENCODED_RECORDS = 64  # answered at once with an encoder, so that little is lost when partitions move


class Fetched(NamedTuple):
    """The documents fetched from some partitions of one topic."""

    records: Records
    runs: list[PartitionFetch]
    run_ends: list[int]

    def position(self, row: int) -> tuple[str, int, int]:
        run = self.runs[bisect_right(self.run_ends, row)]
        return run.topic, run.partition, self.records.table.item(row, OFFSET)

    def without(self, rows: Ints) -> "Fetched":
        """Return the fetch without these rows, which are in order."""
        if not len(rows):
            return self
        records = Records(self.records.data, np.delete(self.records.table, rows, axis=0))
        return Fetched(records, self.runs, (self.run_ends - rows.searchsorted(self.run_ends)).tolist())

    def by_run(self, rows: Ints) -> Iterator[slice]:
        """Yield each run's part of these rows, which are in order."""
        return starmap(slice, pairwise([0, *rows.searchsorted(self.run_ends).tolist()]))


class Scored(NamedTuple):
    """The documents of one chunk."""

    rows: Ints  # of those that were not skipped
    hashes: Ids  # of their ids
    replies: list[Replies]  # by model
    actions: list[Ints]  # by model, how often it took each


class Predictor:
    def __init__(
        self,
        deployment: Deployment,
        replicas: Mapping[str, Replica],
        indexer: Indexer,
        background: Background,
        offsets: PredictOffsets,
        progress: PartitionProgress,
        unknown_words: UnknownWords | None,
    ) -> None:
        self._deployment, self._settings = deployment, deployment.settings
        self._replicas, self._indexer, self._background = replicas, indexer, background
        self._decoders = deployment.decoders("unlabeled", Unlabeled, passing=True)
        self._producer = PredictionProducer(deployment, progress.task)
        self._offsets, self._progress, self._unknown_words = offsets, progress, unknown_words
        self._growth = 1.0  # the last chunk's size once decoded, over its size in Kafka; vectors shrink a lot

    def parts(self, runs: list[PartitionFetch]) -> Iterator[list[PartitionFetch]]:
        specs = [*self._settings.models.values(), *(r.model.spec for r in self._replicas.values() if r.model)]
        return small_parts(runs, ENCODED_RECORDS) if any(spec.encoder for spec in specs) else decompressed_parts(runs)

    async def predict(self, runs: list[PartitionFetch], still_assigned: StillAssigned) -> dict[Partition, Commit]:
        epochs = self._offsets.epochs
        if moved := epochs.with_new_leader(runs):
            truncated = await self._retry(lambda: epochs.truncated(moved), still_assigned)
            if truncated:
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

    async def _retry(self, work: Callable[[], Result], still_assigned: StillAssigned) -> Result:
        return await asyncio.to_thread(self._background.retry, work, still_assigned, self._progress.task)

    def _encode(self, model: Model, batch: Batch, still_assigned: StillAssigned) -> None:
        """Embed the texts that the model will ask for. This is slow, so it runs off the event loop."""
        for text in model.texts_to_encode(batch):
            self._background.retry(partial(model.embed, text), still_assigned, self._progress.task)
            self._progress.advance()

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
        records, run_ends = read_runs(runs)
        fetched = Fetched(records, runs, run_ends).without(np.flatnonzero(records.table[:, VALUE] < 0))
        table, dead = fetched.records.table, list[DeadLetter]()
        chunks = [await self._score(models, fetched, chunk, dead, still_assigned) for chunk in self._chunks(table)]
        if dead:
            await self._retry(lambda: self._dead_letter(dead), still_assigned)

        rows = np.concatenate([np.empty(0, np.int64), *(chunk.rows for chunk in chunks)])
        hashes = np.concatenate([NOTHING.hashes, *(chunk.hashes for chunk in chunks)])
        offsets, times = table[:, OFFSET][rows], table[:, TIMESTAMP][rows]
        metrics.records.labels("unlabeled").inc(records.size)
        self._indexer.count("tombstones", records.size - len(table))
        self._indexer.count("skipped", len(table) - len(rows))
        for run, own in zip(runs, fetched.by_run(rows), strict=True):
            self._indexer.note(run, hashes[own], offsets[own], int(times[own.start]) if own.start < own.stop else 0)
        output: dict[int, list[Replies]] = defaultdict(list)
        for chunk in chunks:
            for run, own in zip(runs, fetched.by_run(chunk.rows), strict=True):
                if own.start < own.stop:
                    output[run.partition] += [replies.part(own.start, own.stop) for replies in chunk.replies]
        await self._producer.send(output, still_assigned)
        if len(rows):
            metrics.latency.observe(max(0.0, time.time() - times.min() / 1000))
        for number, (name, model) in enumerate(models.items()):
            metrics.predictions.labels(name).inc(len(rows))
            if chunks and model.spec.policy:
                totals = sum((chunk.actions[number] for chunk in chunks[1:]), chunks[0].actions[number])
                for action, total in zip(get_args(Action), totals[ALLOW:].tolist(), strict=True):
                    metrics.actions.labels(name, action).inc(total)

    async def _score(
        self,
        models: Mapping[str, Model],
        fetched: Fetched,
        chunk: tuple[int, int],
        dead: list[DeadLetter],
        still_assigned: StillAssigned,
    ) -> Scored:
        """Score these rows, and add to `dead`.

        Their messages are freed on return, so the next chunk's reuse that memory while it is in the processor's cache.
        """
        (start, end), table, settings = chunk, fetched.records.table, self._settings
        if start:
            await asyncio.sleep(0)
        decoder = self._decoders[fetched.runs[0].topic]
        decode = partial(fetched.records.part(start, end).decode, decoder)
        decoded = without_waiting(decode) or await self._retry(decode, still_assigned)
        rows = np.arange(start, end) if len(decoded.rows) == end - start else np.asarray(decoded.rows, int) + start
        batch = Batch(decoded.messages)
        lengths, size = lengths_of(batch.texts), table.item(end - 1, VALUE_END) - table.item(start, VALUE)
        self._growth = max(_decoded_bytes(batch, lengths) / max(size, 1), LEAST_GROWTH)
        ids = _checked_ids(fetched, rows, decoded, lengths, decoder.header_names, dead)
        hashes = hash_ids(ids) if settings.late_documents else np.zeros(len(ids), np.uint64)
        scored, records = Scored(rows, hashes, [], []), Records(fetched.records.data, table.take(rows, axis=0))
        predict = partial(predict_json, evidence=settings.evidence, listed_classes=settings.listed_classes)
        for name, model in models.items():
            gate, invalid = self._replicas[name].gate, list(decoded.errors)
            answer = partial(predict, name, model, batch, ids, invalid=invalid, gate=gate, passed=decoded.passed)
            if model.spec.encoder:  # the answer leaves the loop too, since a refit meanwhile may ask for more texts
                await asyncio.to_thread(self._encode, model, batch, still_assigned)
            encoded = await self._retry(answer, still_assigned) if model.spec.encoder else answer()
            scored.replies.append(Replies(records, encoded.buffer, np.append(0, encoded.ends)))
            scored.actions.append(encoded.actions)
        if self._unknown_words:
            self._unknown_words.sample(batch.texts)
        self._progress.advance()
        return scored

    def _chunks(self, table: Ints) -> Iterator[tuple[int, int]]:
        start, byte_ends = 0, table[:, VALUE_END]
        while start < len(table):
            near, size = byte_ends[start : start + CHUNK_RECORDS], int(CHUNK_BYTES / self._growth)
            end = start + max(1, int(near.searchsorted(table[start, VALUE] + size)))
            yield start, end
            start = end

    def _dead_letter(self, letters: list[DeadLetter]) -> None:
        send_dead_letters(self._deployment.cluster, self._settings.topic("dead-letters"), letters)
        metrics.dead_letters.labels("unlabeled").inc(len(letters))


def _checked_ids(
    fetched: Fetched,
    rows: Ints,
    decoded: Decoded[Unlabeled],
    text_lengths: Ints,
    header_names: Collection[str],
    dead: list[DeadLetter],
) -> list[str]:
    """Return the ids of the documents at these rows. Add invalid ones to the errors, and their letters to `dead`."""
    records, documents, errors = fetched.records, decoded.messages, decoded.errors
    ids: list[Any] = [document.id for document in documents]
    for index in np.flatnonzero(lengths_of(ids) <= 0).tolist():
        ids[index] = as_name(ids[index]) or position_id(*fetched.position(rows.item(index)))
    for index in np.flatnonzero(text_lengths < 0).tolist():
        if documents[index].features is None and not documents[index].has_vector:
            errors.setdefault(index, NO_CONTENT)
    carried = Records(records.data, records.table.take(rows, axis=0)).carried_bytes()
    overloaded = np.flatnonzero(carried > MAX_CARRIED_BYTES).tolist()
    for index in overloaded:
        errors[index] = f"the key and headers are over {MAX_CARRIED_BYTES} bytes; shorten them"
    for index, why in errors.items():
        row = rows.item(index)
        content = records.key(row), records.value(row), records.headers(row, header_names)
        dead.append(DeadLetter(why, *fetched.position(row), *content))
    if overloaded:
        records.unload(rows[overloaded].tolist())
    return ids


def _decoded_bytes(batch: Batch, text_lengths: Ints) -> int:
    features = sum(map(len, filter(None, batch.features)))
    return DOCUMENT_BYTES * len(batch) + FEATURE_BYTES * features + int(text_lengths.sum())
