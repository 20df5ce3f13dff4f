"""Reasons for a model to refuse a well-formed claim."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from stream_nb.counts.delta import GIVEN
from stream_nb.documents import class_key
from stream_nb.features.structured import value_type
from stream_nb.features.vectors.packing import has_direction
from stream_nb.ledger.claim_batch import Claims
from stream_nb.model.model import Model


def is_listed(label: str | None, classes: Sequence[str]) -> bool:
    """Return whether a recipe's `classes` allow this label. A withdrawal always passes."""
    return not classes or label is None or class_key(label) in classes


class Admission:
    """Judges a batch of claims in order, remembering the classes and features that it lets in."""

    UNLISTED = "the class is not one of the model's `classes`; correct the label, or add it there"

    def __init__(self, model: Model, allowed_classes: Sequence[str], class_limit: int) -> None:
        self._model, self._allowed, self._limit = model, allowed_classes, class_limit
        with model.lock:
            self._spellings: set[str | None] = {None, *model.documents}
            self._length = dict(model.counts.vectors.spaces()).get(GIVEN)
        self._classes = {class_key(name) for name in self._spellings if name is not None}
        self._types: dict[str, str | None] = {}

    def refusals(
        self, claims: Claims, replayed: Callable[[int], bool] = lambda _: False, skip: Container[int] = ()
    ) -> dict[int, str]:
        """Return the reason for each refused row. Types and lengths are not checked again for a replayed claim."""
        reasons, known = {}, self._spellings
        if any(claims.features) or any(claims.vectors) or not known.issuperset(claims.labels):
            rows = zip(claims.labels, claims.features, claims.vectors, strict=True)
            for row, (label, features, vector) in enumerate(rows):
                if label is None or row in skip or (label in known and not features and not vector):
                    continue
                if (features or vector) and replayed(row):
                    features = vector = None
                if reason := self._judge(label, features or {}, vector):
                    reasons[row] = reason
        return reasons

    def _judge(self, label: str, features: Mapping[str, Any], vector: bytes | None) -> str | None:
        if not is_listed(label, self._allowed):
            return self.UNLISTED
        key = class_key(label)
        if key not in self._classes and len(self._classes) >= self._limit:
            return f"a new class would pass the limit of {self._limit}; check the label, or raise `limits.classes`"
        new_types = {}
        for name, value in features.items():
            sent, known = value_type(self._model.spec, name, value), self._known_type(name)
            if known is None:
                new_types[name] = sent
            elif sent not in (known, None):
                return f"the feature {name[:100]!r} is a {sent} here but was learned as a {known}; send that type"
        if vector and has_direction(vector) and self._model.spec.traits.calibrated:
            if self._length not in (None, len(vector)):
                return f"the vector has {len(vector)} numbers, and those learned have {self._length}; use one encoder"
            self._length = len(vector)
        self._types.update(new_types)
        self._classes.add(key)
        self._spellings.add(label)
        return None

    def _known_type(self, name: str) -> str | None:
        if name not in self._types:
            with self._model.lock:
                self._types[name] = self._model.value_type_of(name)
        return self._types[name]
