"""Sending messages that the workers will accept."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import UNSET

from stream_nb.clock import now
from stream_nb.documents import class_key
from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import Outgoing
from stream_nb.messages.inputs import NO_CONTENT, Labeled, Unlabeled, as_name
from stream_nb.messages.labeling import check_labeled
from stream_nb.messages.paths import follow_path
from stream_nb.service.deployment import Deployment


class Publisher:
    """Turns messages into records for the deployment's own topics, refusing what a worker would dead-letter."""

    def __init__(self, deployment: Deployment, short_label: str | None = None) -> None:
        """`short_label` is the label key that `label` stands for. Without it, Kafka may be asked."""
        self._settings = deployment.settings
        self._short_label = cache(lambda: short_label or deployment.short_label())
        self._labeled_topic, self._unlabeled_topic = self._settings.topic("labeled"), self._settings.topic("unlabeled")
        self._labeled = deployment.decoders("labeled", Labeled)[self._labeled_topic]
        self._unlabeled = deployment.decoders("unlabeled", Unlabeled)[self._unlabeled_topic]
        self._allowed: dict[str, list[tuple[str, ...]]] = {}  # by label key, the `classes` of each model
        for name in self._settings.models:
            recipe = deployment.recipe(name)
            self._allowed.setdefault(recipe.learns, []).append(recipe.classes)

    def labeled(self, message: Mapping[str, Any]) -> Outgoing:
        value = _encode(message)
        decoded = self._labeled.decode(None, value)
        for label_key, label in check_labeled(decoded, self._short_label(), now())[0].items():
            lists = self._allowed.get(label_key, [()])
            if label and all(lists) and not any(class_key(label) in classes for classes in lists):
                raise InvalidInput(f"the class {label!r} is not one of the model's `classes`; correct it")
        return Outgoing(self._labeled_topic, _key(decoded), value)

    def unlabeled(self, message: Mapping[str, Any]) -> Outgoing:
        # A top-level name with dots in it is read as that path, so each passed field can be written flat.
        paths = (*Unlabeled.__struct_fields__, *self._settings.pass_fields)
        value = _encode({path: found for path in paths if (found := follow_path(message, path)) is not UNSET})
        decoded = self._unlabeled.decode(None, value)
        if not decoded.has_document:
            raise InvalidInput(NO_CONTENT)
        return Outgoing(self._unlabeled_topic, _key(decoded), value)


def _encode(message: Mapping[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(message)
    except (UnicodeError, RecursionError) as error:
        raise InvalidInput(f"the message cannot be written as UTF-8 JSON ({type(error).__name__})") from None


def _key(message: Unlabeled) -> bytes | None:
    """Return the id as the record's key, so that messages on one id stay in the order that they were sent in."""
    id = as_name(message.id)
    return None if id is None else id.encode()
