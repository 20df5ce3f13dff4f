"""What the settings make of the inputs' latest records. It needs no worker and no Redis, and writes nothing."""

import heapq
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import MissingTopic
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.messages.field_mapping import named_paths
from stream_nb.messages.input_decoder import RecordReader
from stream_nb.messages.inputs import Labeled, Unlabeled, as_name, position_id
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.service.deployment import Deployment, Kind
from stream_nb.service.erased_records import ERASED, Identifier
from stream_nb.service.publishing import Publisher

SAMPLE = 20

Outcome = Literal["read", "skipped", "invalid", "tombstone", "erased"]


class Previewed(Struct, omit_defaults=True):
    position: str
    outcome: Outcome
    message: dict[str, Any] | None = None
    fields: dict[str, Any] | None = None  # its `pass_fields`
    reason: str | None = None


class Preview(Struct):
    """One topic's records, as its inputs of one kind read them."""

    topic: str
    kind: Kind
    counts: dict[Outcome, int]
    records: list[Previewed]  # oldest first
    missing_paths: list[str]  # that the settings name, but none of the records has


def preview(deployment: Deployment, topic: str | None = None, limit: int = SAMPLE) -> Iterator[Preview]:
    chosen = dict.fromkeys((one.topic, one.kind) for one in deployment.settings.inputs if topic in (None, one.topic))
    if not chosen:
        raise InvalidInput(f"the settings have no [[inputs]]{f' for {topic}' if topic else ''}; add one")
    with suppress(MissingTopic):  # no worker has run yet, so nothing has been erased
        deployment.control.refresh()
    latest = {}
    for name, kind in chosen:
        if name not in latest:
            records = (record for _, record in deployment.cluster.latest(name, limit))
            latest[name] = heapq.nlargest(limit, records, key=lambda record: (record.timestamp, record.offset))[::-1]
        yield _Previewer(deployment, name, kind).preview(latest[name])


class _Previewer:
    def __init__(self, deployment: Deployment, topic: str, kind: Kind) -> None:
        self._topic, self._kind, settings = topic, kind, deployment.settings
        inputs, publisher, scored = settings.inputs_of(kind, topic), Publisher(deployment), kind == "unlabeled"
        self._decoder = deployment.decoders(kind, Unlabeled if scored else Labeled, passing=scored)[topic]
        self._check = publisher.unlabeled if scored else publisher.labeled
        self._where = list(dict.fromkeys(path for source in inputs for path in source.conditions))
        self._paths = {*self._where, *settings.pass_fields * scored}
        self._paths.update(path for source in inputs for path in named_paths(source.fields.values()) if path)
        self._read = RecordReader(self._paths, deployment.registry if inputs[0].format == "registry" else None)
        self._removals, self._identifier = deployment.control.removals(), Identifier(deployment)

    def preview(self, records: list[Any]) -> Preview:
        shown = list(map(self._preview, records))
        counts = dict(Counter(record.outcome for record in shown))
        columns, _ = self._read(ListedRecords.of([record for record in records if record.value is not None]))
        missing = [path for path, values in columns.by_path.items() if values.count(UNSET) == len(values)]
        any_readable = len(columns.errors) < len(records) - counts.get("tombstone", 0)
        return Preview(self._topic, self._kind, counts, shown, sorted(missing) if any_readable else [])

    def _preview(self, record: Any) -> Previewed:
        position = position_id(*(place := (record.topic, record.partition, record.offset)))
        if record.value is None:
            return Previewed(position, "tombstone")
        messages, errors, _, passed = self._decoder.decode_all(alone := ListedRecords.of([record]))
        letter = DeadLetter("", *place, record.key, record.value, record.headers)
        if self._removals and self._identifier.of_dead_letter(letter, record.timestamp).is_erased(self._removals):
            return Previewed(position, "erased", reason=ERASED)
        if not messages:
            columns = self._read(alone)[0].by_path
            found = (f"{path} is {_described(columns[path][0])}" for path in self._where)
            return Previewed(position, "skipped", reason=", ".join(found))
        if errors:
            return Previewed(position, "invalid", reason=errors[0])
        try:
            self._check(_as_json(messages[0]))
        except InvalidInput as error:
            return Previewed(position, "invalid", reason=str(error))
        messages[0].id = as_name(messages[0].id) or position
        fields = msgspec.json.decode(passed) if passed else None
        return Previewed(position, "read", _as_json(messages[0]), fields)


def _as_json(message: Unlabeled) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(message), type=dict[str, Any])


def _described(value: object) -> str:
    return "absent" if value is UNSET else msgspec.json.encode(value).decode()[:100]
