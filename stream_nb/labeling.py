"""From labeled messages to the claims that they make."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from stream_nb.errors import InvalidInput
from stream_nb.messages import Labeled, Labels, as_name, claim_time, class_name, labels_of, learnable_features
from stream_nb.model.claim_columns import TIME, TIMESTAMP, Claims
from stream_nb.model.delta import Ints


def short_label_entry(entries: Collection[str]) -> str:
    """The entry of `labels` that `label` stands for, given the entries that the models learn."""
    return next(iter(entries)) if len(set(entries)) == 1 else "default"


def check_labeled(message: Labeled, short_for: str, timestamp: int) -> tuple[Labels, int]:
    """Its class for each entry, and its time. Raises if it is invalid, and otherwise makes its features storable."""
    labels = labels_of(message, short_for)
    message.features = message.features and learnable_features(message.features)
    time = timestamp if message.time is None else claim_time(message.time, timestamp)
    if message.text is None and message.features is None and as_name(message.id) is None:
        raise InvalidInput("the message has no `text`, `features` or `id`, so there is nothing to label")
    return labels, time


class Labeling:
    """What some messages claim.

    `logs` and `numbers` say where each arrived, and `numbers` gains its time. `unnamed` gives the id of a row that has
    none. `errors` holds the reasons for rows that could not be read, and gains those of the other invalid ones. `meant`
    is for rows whose `label` was short for another entry than `short_for`: that entry, then those that inherit it.
    """

    def __init__(
        self,
        messages: Sequence[Labeled],
        short_for: str,
        logs: list[str],
        numbers: Ints,
        unnamed: Callable[[int], str],
        errors: dict[int, str],
        meant: Mapping[int, Sequence[str]] = {},
    ) -> None:
        self.errors, self._short_for = errors, short_for
        self._checked: dict[int, Labels] = {row: {} for row in errors}  # the rows that are more than a text and a label
        labels = _class_names([message.label for message in messages])
        message_labels: list[Labels | None] = [None] * len(messages)
        elaborate = [  # `check_labeled` has nothing to find in a message of only a text and a class
            row
            for row, m in enumerate(messages)
            if m.text is None or m.labels is not None or m.features or m.time is not None
        ]
        numbers[:, TIME] = numbers[:, TIMESTAMP]
        classless = () if all(labels) else (row for row, label in enumerate(labels) if label is None)
        for row in sorted({*elaborate, *classless, *meant} - errors.keys()):
            message, (entry, *heirs) = messages[row], meant.get(row) or (short_for,)
            try:
                own, numbers[row, TIME] = check_labeled(message, entry, numbers.item(row, TIMESTAMP))
            except InvalidInput as error:
                own, errors[row] = {}, str(error)
            for heir in heirs if own and message.label is not UNSET else ():
                own.setdefault(heir, own[entry])
            self._checked[row] = own
            if message.text is None and message.features is None:
                message_labels[row] = own
        ids: list[Any] = _names([message.id for message in messages])
        self._claims = Claims(
            numbers,
            ids if all(ids) else [id or unnamed(row) for row, id in enumerate(ids)],
            logs,
            _names([message.source for message in messages]),
            labels,
            [message.text for message in messages],
            [message.features for message in messages],
            _names([message.author for message in messages]),
            message_labels,
        )

    @property
    def ids(self) -> list[str]:
        return self._claims.ids

    def entries(self, row: int) -> Collection[str]:
        """Those that the message has a label for."""
        return self._checked.get(row, (self._short_for,))

    def claims(self, entry: str) -> tuple[Ints, Claims]:
        """The rows that have a label for this entry, and their claims."""
        if not self._checked and entry == self._short_for:
            return np.arange(len(self._claims)), self._claims
        chosen = np.full(len(self._claims), entry == self._short_for)
        chosen[list(self._checked)] = [entry in own for own in self._checked.values()]
        claims = replace(self._claims, labels=self._claims.labels.copy())
        for row, own in self._checked.items():
            claims.labels[row] = own.get(entry)
        return np.flatnonzero(chosen), claims.where(chosen)


def _class_names(labels: list[Any]) -> list[str | None]:
    """None where a label names no class."""
    distinct, names = set(labels) - {UNSET}, {}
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
