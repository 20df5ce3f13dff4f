"""Counts the dead letters by reason, and keeps the latest few of each with what they went wrong on."""

import re
import sys
import threading
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import MissingTopic
from stream_nb.kafka.dead_letters import DeadLetter
from stream_nb.ledger.admission import Admission
from stream_nb.messages.inputs import Labeled, fields_of, labels_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.erased_records import ERASED, Identifier, Identity
from stream_nb.web.feed import SetAside
from stream_nb.web.stretch import Stretch

MOST_GROUPS, EXAMPLES, MOST_SEARCHED = 100, 10, 1_000_000
QUOTED_CHARACTERS = 200
OTHER = "other reasons"

_PARTICULARS = re.compile(r"""(?<!\w)'[^']*'(?!\w)|"[^"]*"|(?<![\w.])-?\d[\d.e+-]*""")  # quotations and numbers
_NAMED_FIELD = re.compile(
    r"`\$\.([\w.]+)|the feature '([^']*)'|(?:^|the |new )`?(class|label|time|id|author|source|vector)\b"
)


class Example(Struct):
    """A dead letter, with what it went wrong on."""

    letter: SetAside
    id: str | None = None
    models: list[str] = []
    offending: str | None = None


class Group(Struct):
    """The dead letters that have one reason, apart from the values that it quotes."""

    reason: str
    count: int
    latest: list[Example]


class LetterGroups(Struct):
    groups: list[Group] = []
    complete: bool = True


class _Kept(NamedTuple):
    example: Example
    identity: Identity


class DeadLetterCounter:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._settings, self._lock = deployment, deployment.settings, threading.Lock()
        self._stretch = Stretch(deployment.cluster, self._settings.topic("dead-letters"), MOST_SEARCHED // 10)
        self._identifier, self._decoders = Identifier(deployment), deployment.decoders("labeled", Labeled, sys.maxsize)
        self._short_label = ""
        self._counts: dict[str, int] = {}
        self._latest: dict[str, list[_Kept]] = {}

    def groups(self) -> LetterGroups:
        """Return the groups, the one with the latest letter first. Each call counts further back."""
        with self._lock, suppress(MissingTopic):
            if not self._stretch.locate():
                self._counts, self._latest = {}, {}
            self._deployment.control.refresh()
            self._short_label = self._deployment.short_label()
            for letters in self._stretch.grow(self._parse, lambda: self._stretch.records < MOST_SEARCHED):
                for kept in letters:
                    self._add(kept)
            groups = sorted(map(self._shown, self._counts), key=lambda group: -group.latest[0].letter.timestamp)
            return LetterGroups(groups, complete=not (self._stretch.unread_older or self._stretch.unread_newer))
        return LetterGroups()

    def _add(self, kept: _Kept) -> None:
        reason = _PARTICULARS.sub("…", kept.example.letter.error)
        reason = reason if reason in self._counts or len(self._counts) < MOST_GROUPS else OTHER
        self._counts[reason] = self._counts.get(reason, 0) + 1
        latest = [*self._latest.get(reason, ()), kept]
        latest.sort(key=lambda kept: (kept.example.letter.timestamp, kept.example.letter.offset), reverse=True)
        self._latest[reason] = latest[:EXAMPLES]

    def _shown(self, reason: str) -> Group:
        removals, examples = self._deployment.control.removals(), []
        for example, identity in self._latest[reason]:
            if identity.is_erased(removals):
                examples.append(Example(replace(example.letter, error=ERASED, value=None)))
            else:
                examples.append(replace(example, models=self._refusing(identity) or example.models))
        errors = {example.letter.error for example in examples}
        return Group(errors.pop() if len(errors) == 1 and reason != OTHER else reason, self._counts[reason], examples)

    def _refusing(self, identity: Identity) -> list[str]:
        """Return the models that have recorded a refusal of this record."""
        control, place = self._deployment.control, (identity.arrival.key, identity.arrival.offset)
        return [m for m in self._settings.models if control.refusals_for(m, self._settings.learns(m)).get(place)]

    def _parse(self, key: str, record: Any) -> _Kept:
        letter = DeadLetter.from_record(record)
        fields, labels = self._fields(letter)
        models = [name for name in self._settings.models if not labels or self._settings.learns(name) in labels]
        if letter.error == Admission.UNLISTED:
            models = [name for name in models if self._lacks(name, labels)] or models
        if labels and models:
            fields["label"] = labels[self._settings.learns(models[0])]
        id = fields.get("id", letter.key and letter.key.decode(errors="replace"))
        example = Example(
            SetAside.of(letter, record.timestamp), None if id is None else str(id)[:QUOTED_CHARACTERS], models
        )
        example.offending = _offending(letter.error, fields)
        return _Kept(example, self._identifier.of_dead_letter(letter, record.timestamp))

    def _fields(self, letter: DeadLetter) -> tuple[dict[str, Any], dict[str, str | None]]:
        """Return the record's fields and its class for each label key, as far as they can be read."""
        with suppress(InvalidInput, KeyError):
            message = self._decoders[letter.topic].decode(letter.key, letter.value or b"", letter.headers)
            return fields_of(message), labels_of(message, self._short_label)
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(letter.value or b"", type=dict[str, Any]), {}
        return {}, {}

    def _lacks(self, model: str, labels: dict[str, str | None]) -> bool:
        recipe = self._deployment.recipe(model)
        return bool(recipe.classes) and class_key(labels.get(recipe.learns) or "") not in recipe.classes


def _offending(error: str, fields: dict[str, Any]) -> str | None:
    """Return the field that the error names and its value, as in `label: "spma"`."""
    if not (named := _NAMED_FIELD.search(error)):
        return None
    dotted, feature, word = named.groups()
    path = dotted.split(".") if dotted else ["features", feature] if feature else [word.replace("class", "label")]
    with suppress(KeyError, TypeError, RecursionError):
        value = msgspec.json.encode(reduce(lambda found, name: found[name], path, fields)).decode()
        return f"{'.'.join(path)}: {value}"[:QUOTED_CHARACTERS]
    return None
