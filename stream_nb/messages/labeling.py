"""From labeled messages to the claims that they make."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from stream_nb.arrays import Ints
from stream_nb.errors import InvalidInput
from stream_nb.ledger.claim_batch import NO_CLAIMS, TIME, TIMESTAMP, Claims
from stream_nb.messages.inputs import (
    Labeled,
    Labels,
    as_name,
    claim_time,
    class_name,
    labels_of,
    learnable_features,
    learnable_vector,
)


def short_label_key(label_keys: Collection[str], earlier: Sequence[str] = ()) -> str:
    """Return the key of `labels` that `label` stands for, given the keys that the models learn.

    It keeps the latest of its `earlier` meanings that a model still learns.

    >>> short_label_key(["spam"]), short_label_key(["spam", "hate"], ["spam"]), short_label_key(["spam", "hate"])
    ('spam', 'spam', 'default')
    """
    if len(set(label_keys)) == 1:
        return next(iter(label_keys))
    return next((key for key in reversed(earlier) if key in label_keys), "default")


def check_labeled(message: Labeled, short_for: str, timestamp: int) -> tuple[Labels, int]:
    """Return the message's class for each label key, and its time, or raise. Make its content storable, in place."""
    labels = labels_of(message, short_for)
    message.features = message.features and learnable_features(message.features)
    message.vector = learnable_vector(message)  # type: ignore[assignment]
    time = timestamp if message.time is None else claim_time(message.time, timestamp)
    if not message.has_document and as_name(message.id) is None:
        raise InvalidInput("the message has no `text`, `features`, `vector` or `id`, so there is nothing to label")
    return labels, time


class Arrival(NamedTuple):
    """Where and when some messages arrived, by row."""

    logs: list[str]
    numbers: Ints  # as in `Claims`; `Labeling` fills in the TIME column
    unnamed: Callable[[int], str]  # makes an id for a row that has none
    errors: Mapping[int, str] = {}  # why a row could not be decoded
    # For rows from when `label` stood for another key: that key, then the keys that inherit its labels.
    meant: Mapping[int, Sequence[str]] = {}


class Labeling:
    """The claims that a batch of messages makes, for each label key. Row numbers run on across calls of `add`."""

    def __init__(self, short_for: str) -> None:
        self._short_for, self._claims = short_for, NO_CLAIMS
        self._checked: dict[int, Labels] = {}  # labels of rows with more than a text and a class; {} if invalid
        self.errors: dict[int, str] = {}

    def add(self, messages: Sequence[Labeled], arrival: Arrival) -> None:
        labels = _class_names([message.label for message in messages])
        message_labels: list[Labels | None] = [None] * len(messages)
        vectors: list[Any] = [None] * len(messages)
        arrival.numbers[:, TIME] = arrival.numbers[:, TIMESTAMP]
        elaborate = [  # `check_labeled` has nothing to find in a message of only a text and a class
            row
            for row, m in enumerate(messages)
            if m.text is None or m.labels is not None or m.features or m.time is not None or m.vector is not None
        ]
        classless = () if all(labels) else (row for row, label in enumerate(labels) if label is None)
        for row in sorted({*elaborate, *classless, *arrival.meant, *arrival.errors}):
            message = messages[row]
            try:
                own = self._check(message, row, arrival)
                vectors[row] = message.vector
            except InvalidInput as error:
                own, self.errors[len(self._claims) + row] = {}, str(error)
            self._checked[len(self._claims) + row] = own
            if message.text is None and message.features is None and vectors[row] is None:
                message_labels[row] = own
        ids: list[Any] = _names([message.id for message in messages])
        claims = Claims(
            arrival.numbers,
            ids if all(ids) else [id or arrival.unnamed(row) for row, id in enumerate(ids)],
            arrival.logs,
            _names([message.source for message in messages]),
            labels,
            [message.text for message in messages],
            [message.features for message in messages],
            _names([message.author for message in messages]),
            message_labels,
            vectors,
            [None] * len(messages),
        )
        self._claims = self._claims.extended(claims)

    def _check(self, message: Labeled, row: int, arrival: Arrival) -> Labels:
        if row in arrival.errors:
            raise InvalidInput(arrival.errors[row])
        label_key, *heirs = arrival.meant.get(row) or (self._short_for,)
        labels, arrival.numbers[row, TIME] = check_labeled(message, label_key, arrival.numbers.item(row, TIMESTAMP))
        for heir in heirs if message.label is not UNSET else ():
            labels.setdefault(heir, labels[label_key])
        return labels

    @property
    def ids(self) -> list[str]:
        return self._claims.ids

    def label_keys(self, row: int) -> Collection[str]:
        """Return the keys that the row has a label for."""
        return self._checked.get(row, (self._short_for,))

    def claims(self, label_key: str) -> tuple[Ints, Claims]:
        """Return the rows that have a label for this key, and their claims."""
        if not self._checked and label_key == self._short_for:
            return np.arange(len(self._claims)), self._claims
        chosen = np.full(len(self._claims), label_key == self._short_for)
        chosen[list(self._checked)] = [label_key in own for own in self._checked.values()]
        claims = replace(self._claims, labels=self._claims.labels.copy())
        for row, own in self._checked.items():
            claims.labels[row] = own.get(label_key)
        return np.flatnonzero(chosen), claims.where(chosen)


def _class_names(labels: list[Any]) -> list[str | None]:
    """Return each label's class name, or None where it is missing, null or invalid."""
    distinct, names = set(labels) - {UNSET}, {}
    if tuple in map(type, distinct):
        return _class_names([label[0] if type(label) is tuple else label for label in labels])
    if not distinct.isdisjoint((True, False)):  # which equal 1 and 0, but are other classes
        labels = [class_name(label) if type(label) is bool else label for label in labels]
        distinct = set(labels) - {UNSET}
    for label in distinct:
        with suppress(InvalidInput):
            names[label] = class_name(label)
    return list(map(names.get, labels))


def _names(values: list[Any]) -> list[str | None]:
    if values.count(None) == len(values) or (set(map(type, values)) == {str} and all(values)):
        return values
    return list(map(as_name, values))
