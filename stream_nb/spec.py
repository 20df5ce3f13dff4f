"""The settings of one model."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from stream_nb.documents import class_key

# Raise this whenever the same document would give other feature ids or counts: stored models are then recounted.
COUNTING_VERSION = 1

MethodName = Literal["calibrated", "multinomial", "bernoulli", "complement", "gaussian", "categorical"]
Tokenizer = Literal["unicode", "whitespace"]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[int, Meta(gt=0)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def milliseconds(duration: str) -> int:
    """
    >>> milliseconds("90d")
    7776000000
    """
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?([smhdw])", duration)
    if not match or not float(match[1]):
        raise ValueError(f"{duration!r} is not a duration: write a positive number and s, m, h, d or w, as in '90d'")
    return round(float(match[1]) * _SECONDS[match[2]] * 1000)


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the settings file."""


class Policy(Table, frozen=True):
    block: dict[str, Share] = {}
    review: dict[str, Share] = {}
    audit: Share = 0.0


class ModelSpec(Table, frozen=True):
    method: MethodName = "calibrated"
    tokenizer: Tokenizer = "unicode"
    alpha: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    prior: Literal["empirical", "smoothed", "uniform"] = "empirical"
    max_labels: Positive = 2_000_000
    max_features: Positive = 10_000_000
    learns: str | None = None
    shadow: bool = False
    classes: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    window: str | None = None
    policy: Policy | None = None

    def __post_init__(self) -> None:
        if self.window is not None:
            milliseconds(self.window)
        if self.classes and self.policy:
            allowed = set(map(class_key, self.classes))
            for name in (*self.policy.block, *self.policy.review):
                if class_key(name) not in allowed:
                    raise ValueError(f"the policy names {name!r}, which is not in `classes`")


class Recipe(Struct, frozen=True):
    version: int
    method: MethodName
    tokenizer: Tokenizer
    categorical: tuple[str, ...]
    ranks: dict[str, int]
    learns: str
    classes: tuple[str, ...]

    @classmethod
    def of(cls, spec: ModelSpec, name: str, ranks: Mapping[str, int]) -> "Recipe":
        return cls(
            COUNTING_VERSION,
            spec.method,
            spec.tokenizer,
            tuple(sorted(spec.categorical)),
            dict(ranks),
            spec.learns or name,
            tuple(sorted(set(map(class_key, spec.classes)))),
        )

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        """Counts are always read and changed by the recipe that made them, whatever the settings say now."""
        return replace(spec, method=self.method, tokenizer=self.tokenizer, categorical=self.categorical)

    def admits_same_claims(self, other: "Recipe") -> bool:
        """If so, a change between the two is met by recounting the ledger."""
        return (self.learns, self.classes) == (other.learns, other.classes)
