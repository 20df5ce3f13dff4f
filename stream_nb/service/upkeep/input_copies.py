"""Copying the labels of `[[inputs]]` into `<name>.labeled`, so that they outlive their own topics' retention.

Learners read the inputs themselves, and take a copy only in place of a record that Kafka has deleted. How far each
input has been copied is committed for the group `<name>.copy`, and now and then recorded in the control topic, since
Kafka forgets an idle group's offsets.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from stream_nb.documents import unpack_vector
from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.kafka.client import Outgoing, TooLarge, TopicInstance, partition_of
from stream_nb.kafka.control import InputCopies, Span
from stream_nb.kafka.paging import in_pages
from stream_nb.kafka.truncation import ReadEpochs, truncated_under
from stream_nb.messages.inputs import Labeled, as_name, position_id
from stream_nb.messages.labeling import check_labeled
from stream_nb.service.decoded_records import valid_messages
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import Identity
from stream_nb.service.learning.copies import COPY_HEADER, Original
from stream_nb.service.upkeep.ledger_copies import copy_deleted
from stream_nb.service.upkeep.readable import copied_from_inputs

ROUND = 20_000  # records, over all partitions
PAGE = 2000
STEP_SECONDS = 2.0
RECORD_INTERVAL = 3600.0  # seconds
BACKLOG_DUTY = 20  # while the learners have a backlog, pause this many times as long as a round took


class InputCopier:
    """Two at once, or a crash, can only repeat a copy, which then still counts once."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._decoders = deployment, deployment.decoders("labeled", Labeled)
        self._copied: dict[str, Span] = {}
        self._next_record = self._next_round = 0.0
        self._steps: Iterator[None] | None = None

    def run(self) -> None:
        """Copy for a few seconds at most. A longer round goes on at the next call, or begins again after an error."""
        steps, self._steps, deadline = self._steps or self._round(), None, time.monotonic() + STEP_SECONDS
        for _ in steps:
            if time.monotonic() > deadline:
                self._steps = steps
                return

    def _round(self) -> Iterator[None]:
        deployment, cluster, began = self._deployment, self._deployment.cluster, time.monotonic()
        own, *inputs = logs = deployment.logs("labeled")
        ends = cluster.offsets(inputs, "end")
        if began < self._next_record and all(self._copied.get(key, (0, -1))[1] == end for key, end in ends.items()):
            return
        if (backlog := self._learners_have_backlog(ends)) and began < self._next_round:
            return
        yield from self._resume(own, cluster.offsets(logs, "first"), list(ends))
        behind = {key: start for key, end in ends.items() if (start := self._copied[key][1]) < end}
        ranges = [(key, start, min(ends[key], start + ROUND // len(behind) + 1)) for key, start in behind.items()]
        epochs = ReadEpochs(cluster)
        epochs.load(deployment.group("copy"))
        for page in in_pages(cluster.read(ranges), PAGE, lambda pair: pair[1]):
            epochs.note_records(record for _, record in page)
            deployment.control.refresh()
            try:
                cluster.publish(list(self._copies(own.topic, page)))
            except TooLarge as error:
                raise Unavailable(f"cannot copy an input's label to {own.topic}: {error}") from None
        if self._rewind(ends):  # checked after reading, or an election in between would go unseen
            return
        # Reading skips what retention deletes meanwhile. The next round then finds that gap.
        first = cluster.offsets(inputs, "first")
        if reached := {key: end for key, start, end in ranges if first[key] <= start}:
            offsets = {partition_of(key): end for key, end in reached.items()}
            cluster.commit(deployment.group("copy"), offsets, epochs.metadata_json)
            self._copied |= {key: (self._copied[key][0], end) for key, end in reached.items()}
        if began >= self._next_record:
            self._record()
            self._next_record = began + RECORD_INTERVAL
        self._next_round = began + BACKLOG_DUTY * (time.monotonic() - began) if backlog else 0.0

    def _rewind(self, ends: Mapping[str, int]) -> bool:
        """Go back to where an unclean election cut a partition off. Return whether any was."""
        cluster, group = self._deployment.cluster, self._deployment.group("copy")
        cuts = {key: end for key, end in ends.items() if end < self._copied[key][1]}
        cuts |= truncated_under(cluster, group, ends)
        if cuts:
            self._copied |= {key: (min(self._copied[key][0], cut), cut) for key, cut in cuts.items()}
            self._record()  # first, since the commit drops the epoch that shows the cut
            cluster.commit(group, {partition_of(key): cut for key, cut in cuts.items()})
        return bool(cuts)

    def _learners_have_backlog(self, ends: Mapping[str, int]) -> bool:
        builds = filter(None, (catalog.learning() for catalog in self._deployment.catalogs.values()))
        offsets = (build.state().offsets for build in builds)
        return any(sum(end - read.get(key, end) for key, end in ends.items()) > ROUND for read in offsets)

    def _resume(self, own: TopicInstance, first: Mapping[str, int], keys: Sequence[str]) -> Iterator[None]:
        """Load how far each partition has been copied. One that is new, or has a gap, starts at its first record."""
        cluster, control, group = self._deployment.cluster, self._deployment.control, self._deployment.group("copy")
        self._copied = copied = copied_from_inputs(self._deployment, first)
        fresh = {key: first[key] for key in keys if key not in copied or copied[key][1] < first[key]}
        if not fresh:
            return
        into = control.input_copies.into if copied and control.input_copies else cluster.offsets([own], "end")
        if unknown := {partition_of(key): offset for key, offset in fresh.items() if key not in copied}:
            cluster.commit(group, unknown)  # an offset left from earlier must not pass for progress
        starts = fresh | (yield from copy_deleted(self._deployment, fresh))
        copied |= {key: (starts[key], offset) for key, offset in fresh.items()}
        self._record(into)

    def _record(self, into: dict[str, int] | None = None) -> None:
        control = self._deployment.control
        record = InputCopies(dict(self._copied), into or (control.input_copies.into if control.input_copies else {}))
        if record != control.input_copies:
            control.publish([record])

    def _copies(self, topic: str, page: list[tuple[str, Any]]) -> Iterator[Outgoing]:
        """Yield each valid label that is not erased, with only the fields that the input's settings pick."""
        removals, short_label = self._deployment.control.removals(), self._deployment.short_label()
        for key, record, message in valid_messages(self._decoders, page):
            try:
                check_labeled(message, short_label, record.timestamp)
            except InvalidInput:
                continue  # the learners dead-letter it
            id = as_name(message.id) or position_id(record.topic, record.partition, record.offset)
            place, author = Original.place_of(key, record), as_name(message.author)
            if not Identity(place, [id], [author] if author else []).is_erased(removals):
                header = COPY_HEADER, msgspec.json.encode(astuple(place))
                packed: Any = message.vector  # by the check
                value = msgspec.json.encode(replace(message, vector=unpack_vector(packed)))
                yield Outgoing(topic, id.encode(), value, [header])
