"""Reasons for a model to refuse a well-formed claim."""

from collections.abc import Callable, Container, Sequence

from stream_nb.model.claims import Claim
from stream_nb.model.documents import class_key
from stream_nb.model.model import Model, feature_kind


class Admission:
    """Judges a batch of claims in order, remembering the classes and features that it lets in."""

    UNLISTED = "the class is not one of the model's `classes`; correct the label, or add it there"

    def __init__(self, model: Model, allowed_classes: Sequence[str], class_limit: int) -> None:
        self._model, self._allowed, self._limit = model, allowed_classes, class_limit
        with model.lock:
            self._spellings: set[str | None] = {None, *model.documents}
        self._classes = {class_key(name) for name in self._spellings if name is not None}
        self._kinds: dict[str, str | None] = {}

    def refusals(
        self, claims: Sequence[Claim], replayed: Callable[[int], bool] = lambda _: False, skip: Container[int] = ()
    ) -> dict[int, str]:
        """The reason, by index. A replayed claim's feature types were judged when it first arrived."""
        reasons = {}
        known = self._spellings
        for index in [index for index, claim in enumerate(claims) if claim.features or claim.label not in known]:
            if index not in skip and (reason := self._judge(claims[index], check_kinds=not replayed(index))):
                reasons[index] = reason
        return reasons

    def _judge(self, claim: Claim, check_kinds: bool) -> str | None:
        if claim.label is None:
            return None
        key = class_key(claim.label)
        if self._allowed and key not in self._allowed:
            return self.UNLISTED
        if key not in self._classes and len(self._classes) >= self._limit:
            return f"a new class would pass the limit of {self._limit}; check the label, or raise `limits.classes`"
        new_kinds = {}
        for name, value in (claim.features or {}).items() if check_kinds else ():
            kind, known = feature_kind(self._model.spec, name, value), self._known_kind(name)
            if known is None:
                new_kinds[name] = kind
            elif kind not in (known, None):
                return f"the feature {name[:100]!r} is a {kind} here but was learned as a {known}; send that type"
        self._kinds.update(new_kinds)
        self._classes.add(key)
        self._spellings.add(claim.label)
        return None

    def _known_kind(self, name: str) -> str | None:
        if name not in self._kinds:
            with self._model.lock:
                self._kinds[name] = self._model.kind_of(name)
        return self._kinds[name]
