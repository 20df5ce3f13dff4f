"""Choosing dead letters, and sending again those that the workers would now accept."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import Outgoing, TooLarge
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.kafka.paging import in_pages
from stream_nb.kafka.records import PartitionFetch
from stream_nb.ledger.claim import Claim
from stream_nb.messages.decoding import SKIPPED
from stream_nb.messages.inputs import Labeled, Unlabeled, as_name, fields_of, position_id
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.service.deployment import Deployment, Kind
from stream_nb.service.erased_records import Identifier, without_content
from stream_nb.service.learning.copies import COPY_HEADER, ORIGINAL_HEADER, Original, parse_copy
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.service.learning.stored_labels import read_slices, slice_of
from stream_nb.service.publishing import Publisher

PAGE = 500


class Selection(NamedTuple):
    topic: str | None = None
    error: str | None = None  # a substring of the error
    since: int | None = None
    positions: frozenset[str] = frozenset()

    def holds(self, time: int, letter: DeadLetter) -> bool:
        return (
            self.topic in (None, letter.topic)
            and (self.error or "").casefold() in letter.error.casefold()
            and (self.since is None or time >= self.since)
            and (not self.positions or position_of(letter) in self.positions)
        )


class Held(Struct):
    position: str
    reason: str


class Outcome(Struct):
    sent: dict[str, int] = {}  # by destination
    held: list[Held] = []


def position_of(letter: DeadLetter) -> str:
    return position_id(letter.topic, letter.partition, letter.offset)


def select(deployment: Deployment, selection: Selection, limit: int | None) -> Iterable[tuple[int, DeadLetter]]:
    """Return the selected dead letters, each with its time. Given a limit, return the latest ones, oldest first."""
    last = limit if selection == Selection() else None
    records = deployment.cluster.latest(deployment.settings.topic("dead-letters"), last)
    letters = ((record.timestamp, DeadLetter.from_record(record)) for _, record in records)
    chosen = (pair for pair in letters if selection.holds(*pair))
    if limit is None:
        return chosen
    return heapq.nlargest(limit, chosen, key=lambda pair: (pair[0], pair[1].offset))[::-1]


def without_erased(deployment: Deployment, letters: Iterable[tuple[int, DeadLetter]]) -> list[tuple[int, DeadLetter]]:
    """Return what `select` gave, with the content of erased records left out."""
    deployment.control.refresh()
    removals, identify = deployment.control.removals(), Identifier(deployment).of_dead_letter
    return [
        (time, without_content(letter) if removals and identify(letter, time).is_erased(removals) else letter)
        for time, letter in letters
    ]


class Resender:
    """Sends dead letters again. A label keeps its first position and time, so it counts once however often sent."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._settings = deployment, deployment.settings
        self._publisher, self._reader = Publisher(deployment), LabelReader(deployment)
        self._labeled = deployment.decoders("labeled", Labeled)
        self._unlabeled = deployment.decoders("unlabeled", Unlabeled, passing=True)
        self._moved: dict[str, dict[int, int]] = {}

    @cached_property
    def _log_names(self) -> dict[str, str]:
        return {log.topic: log.name for log in self._deployment.logs("unlabeled")}

    def resend(self, letters: Iterable[DeadLetter], apply: bool) -> Outcome:
        self._deployment.control.refresh()
        outcome = Outcome()
        for page in in_pages(_distinct(letters), PAGE):
            originals, ready = self._originals(page), {}
            for letter in page:
                position = position_of(letter)
                for kind in self._kinds(letter):
                    try:
                        ready[position, kind] = self._outgoing(letter, kind, originals.get(position))
                    except InvalidInput as error:
                        if (held := Held(position, str(error))) not in outcome.held[-1:]:
                            outcome.held.append(held)
            refused = self._publish(ready) if apply else {}
            outcome.held += [Held(position, reason) for (position, _), reason in refused.items()]
            for sent in ready.keys() - refused.keys():
                outcome.sent[ready[sent].topic] = outcome.sent.get(ready[sent].topic, 0) + 1
        return outcome

    def _kinds(self, letter: DeadLetter) -> list[Kind]:
        """Return what the record is to its topic's inputs: a document, a label or both. If neither, return one."""
        decoders: dict[Kind, Any] = {"unlabeled": self._unlabeled, "labeled": self._labeled}
        kinds = [kind for kind, own in decoders.items() if letter.topic in own] or ["labeled"]
        if len(kinds) == 1:
            return kinds
        records = ListedRecords.of([letter])
        return [kind for kind in kinds if decoders[kind][letter.topic].decode_all(records).rows] or kinds[:1]

    def _publish(self, records: dict[tuple[str, Kind], Outgoing]) -> dict[tuple[str, Kind], str]:
        """Publish the records, and return the reasons for those that are too large."""
        try:
            self._deployment.cluster.publish(records.values())
        except TooLarge as error:
            if len(records) == 1:
                return dict.fromkeys(records, str(error))
            return {at: why for one in records.items() for at, why in self._publish(dict([one])).items()}
        return {}

    def _originals(self, letters: Sequence[DeadLetter]) -> dict[str, tuple[str, Any]]:
        """Return each label's partition key and input record, by position. A dead letter lacks the record's time."""
        cluster, logs = self._deployment.cluster, {log.topic: log for log in self._deployment.logs("labeled")}
        first, ends = cluster.offsets(logs.values(), "first"), cluster.offsets(logs.values(), "end")
        offsets: dict[str, list[int]] = {}
        for letter in letters:
            key = logs[letter.topic].key(letter.partition) if letter.topic in logs else ""
            if key in first and first[key] <= letter.offset < ends[key]:
                offsets.setdefault(key, []).append(letter.offset)
            elif key in first and letter.offset < self._deployment.control.purged.get(key, (0, 0))[1]:
                moved = self._moved_to(key, first[key], ends[key])
                offsets.setdefault(key, []).extend([moved[letter.offset]] if letter.offset in moved else [])
        found = {}
        for key, record in cluster.read_at(offsets):
            copy = parse_copy(dict(record.headers).get(COPY_HEADER))
            offset = copy.offset if copy and copy.key == key else record.offset
            found[position_id(record.topic, record.partition, offset)] = key, record
        return found

    def _moved_to(self, key: str, first: int, end: int) -> dict[int, int]:
        """Return the present offset of each record that a purge moved within this partition, by its first offset."""
        if key not in self._moved:
            self._moved[key] = {
                copy.offset: page.offsets.item(row)
                for _, page in read_slices(self._deployment, [(key, first, end)])
                for row, copy in page.copies.items()
                if copy.key == key
            }
        return self._moved[key]

    def _outgoing(self, letter: DeadLetter, kind: Kind, original: tuple[str, Any] | None) -> Outgoing:
        if letter.value is None:
            raise InvalidInput("its value was too large to keep here; send it again from where it came")
        if kind == "unlabeled":
            return self._document(letter, letter.value)
        if letter.topic not in self._labeled:
            raise InvalidInput("its topic is not one that this deployment reads; name it in [[inputs]]")
        if original is None or original[1].value != letter.value:
            raise InvalidInput("its topic no longer holds it, so its time is unknown; send it anew, with a `time`")
        return self._label(*original)

    def _document(self, letter: DeadLetter, value: bytes) -> Outgoing:
        decoder = self._unlabeled[letter.topic]
        document = decoder.decode(letter.key, value, letter.headers)
        document.id = as_name(document.id) or position_of(letter)
        author = as_name(document.author)
        first_seen = Claim(
            0, self._log_names[letter.topic], letter.partition, letter.offset, 0, None, None, author=author
        )
        if self._deployment.control.removals().cover(document.id, first_seen):
            raise InvalidInput("it has since been erased; if it should be scored, send it anew")
        passed = msgspec.json.decode(decoder.decode_all(ListedRecords.of([letter])).passed or b"{}")
        passed = {path: own for path, own in passed.items() if path not in Unlabeled.__struct_fields__}
        mapped = self._publisher.unlabeled(passed | fields_of(document))
        return Outgoing(mapped.topic, letter.key, value if letter.topic == mapped.topic else mapped.value)

    def _label(self, key: str, record: Any) -> Outgoing:
        labeling = self._reader.read(slice_of(self._deployment, key, PartitionFetch.of([record])))[1]
        if not labeling.ids:
            raise InvalidInput(SKIPPED)
        if not labeling.label_keys(0):
            raise InvalidInput(labeling.errors.get(0, "its `labels` are empty, so there is nothing to learn"))
        (id,), (_, (claim,)) = labeling.ids, labeling.claims(min(labeling.label_keys(0)))
        if self._deployment.control.removals().cover(id, claim):
            raise InvalidInput("it has since been rolled back or erased; if it should count, send it anew")
        message = self._labeled[record.topic].decode(record.key, record.value, record.headers)
        named, message.id = as_name(message.id), id
        mapped = self._publisher.labeled(fields_of(message))
        # Left without an id, a label would take its new position for one, and count once more each time.
        value = record.value if named and record.topic == mapped.topic else mapped.value
        header = ORIGINAL_HEADER, msgspec.json.encode(Original(*claim.position, claim.timestamp))
        return Outgoing(mapped.topic, record.key, value, [header])


def _distinct(letters: Iterable[DeadLetter]) -> Iterator[DeadLetter]:
    """Yield one dead letter for each record, which may have been set aside more than once."""
    seen = set()
    for letter in letters:
        if (position := position_of(letter)) not in seen:
            seen.add(position)
            yield letter
