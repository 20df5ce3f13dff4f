"""The settings of one model, and the traits in which the methods differ."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from stream_nb.documents import class_key

# Raise this whenever the same document would give other feature ids or counts: stored models are then recounted.
# `Recipe.applied_to` must still give the old ids, since an old build serves until then, and a counts-only one for good.
COUNTING_VERSION = 2

MethodName = Literal["calibrated", "multinomial", "bernoulli", "complement", "gaussian", "categorical"]
Tokenizer = Literal["unicode", "unicode-1", "whitespace"]  # "unicode-1" is "unicode" of counting version 1
Share = Annotated[float, Meta(ge=0, le=1)]
Target = Annotated[float, Meta(gt=0, lt=1)]  # no number of labels could show a share of 1
Positive = Annotated[int, Meta(gt=0)]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Traits(NamedTuple):
    """What a method needs from the rest of the package. Code asks for a trait, and never for a method by name."""

    ngrams: bool = False  # word pairs and character 4-grams are features too
    binary: bool = False  # a feature counts once in a document, however often it occurs
    scores_absent_words: bool = False  # which needs `Counts.count_of_counts`
    damps_floods: bool = False  # copies of a text count less and less, and a huge text gives only some of its features
    numbers_are_categories: bool = False
    bins_numbers: bool = False  # numbers are also counted by range, and booleans as categories
    calibrated: bool = False  # it has weights, which a refit fits to the ledger, and reads vectors


TRAITS: dict[MethodName, Traits] = {
    "calibrated": Traits(ngrams=True, binary=True, damps_floods=True, bins_numbers=True, calibrated=True),
    "multinomial": Traits(),
    "bernoulli": Traits(binary=True, scores_absent_words=True),
    "complement": Traits(),
    "gaussian": Traits(),
    "categorical": Traits(numbers_are_categories=True),
}


def milliseconds(duration: str) -> int:
    """Return the length of a duration such as "90d".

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
    block_precision: Target | None = None
    review_recall: Target | None = None

    def __post_init__(self) -> None:
        for fixed, target in (("block", "block_precision"), ("review", "review_recall")):
            if getattr(self, fixed) and getattr(self, target) is not None:
                raise ValueError(f"`{target}` stands in place of `{fixed}`; keep one of them")

    @property
    def has_targets(self) -> bool:
        return self.block_precision is not None or self.review_recall is not None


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
    ignore: tuple[Annotated[str, Meta(pattern=r"\S", max_length=200)], ...] = ()
    window: str | None = None
    policy: Policy | None = None
    harmless: str | int | bool | tuple[str | int | bool, ...] = ()
    encoder: Annotated[str, Meta(pattern=r"\S")] | None = None

    def __post_init__(self) -> None:
        if self.encoder and not self.traits.calibrated:
            raise ValueError(f'`encoder` needs method = "calibrated"; {self.method} reads no vectors')
        if self.window is not None:
            milliseconds(self.window)
        if self.classes and self.policy:
            allowed = set(map(class_key, self.classes))
            for name in (*self.policy.block, *self.policy.review):
                if class_key(name) not in allowed:
                    raise ValueError(f"the policy names {name!r}, which is not in `classes`")
        self._check_harmless()

    def _check_harmless(self) -> None:
        harmless, classes = set(self.harmless_keys), set(map(class_key, self.classes))
        if "" in harmless:
            raise ValueError("`harmless` has an empty name; name a class")
        if self.targets and not harmless:
            raise ValueError('`block_precision` and `review_recall` need `harmless`, as in harmless = "ham"')
        if classes and (unknown := harmless - classes):
            raise ValueError(f"`harmless` names {min(unknown)!r}, which is not in `classes`")
        if classes and classes == harmless:
            raise ValueError("`harmless` names every one of `classes`; leave out the harmful ones")
        if self.policy and (blocked := harmless.intersection(map(class_key, self.policy.block))):
            raise ValueError(f"the policy blocks {min(blocked)!r}, which is `harmless`")

    @property
    def harmless_keys(self) -> tuple[str, ...]:
        """The keys of the harmless classes, sorted. As in a label, a number or a boolean names a class too."""
        names = self.harmless if isinstance(self.harmless, tuple | list) else (self.harmless,)
        return tuple(sorted({class_key(str(name)) for name in names})) if names else ()

    @property
    def targets(self) -> Policy | None:
        """The policy, if the service has to find its thresholds."""
        return self.policy if self.policy and self.policy.has_targets else None

    @property
    def traits(self) -> Traits:
        return TRAITS[self.method]


class Recipe(Struct, frozen=True):
    """The settings that decide a model's counts. They are stored with the counts; a change needs a rebuild."""

    version: int
    method: MethodName
    tokenizer: Tokenizer
    categorical: tuple[str, ...]
    ranks: dict[str, int]
    learns: str
    classes: tuple[str, ...]
    ignore: tuple[str, ...] = ()
    encoder: str | None = None  # as the settings name it
    pinned_encoder: str | None = None  # with its exact revision; see `features.vectors.embedding`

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
            tuple(sorted(set(spec.ignore))),
            spec.encoder,
        )

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        """Return `spec` with this recipe's settings: counts are always used the way that they were made."""
        tokenizer = "unicode-1" if (self.tokenizer, self.version) == ("unicode", 1) else self.tokenizer
        return replace(
            spec,
            method=self.method,
            tokenizer=tokenizer,
            categorical=self.categorical,
            ignore=self.ignore,
            encoder=self.pinned_encoder or self.encoder,
        )

    @property
    def is_known(self) -> bool:
        """Whether this release can count by it, which is so unless a newer release made it."""
        return self.version <= COUNTING_VERSION

    def upgraded(self) -> "Recipe":
        """Return the same settings at this release's counting version, for a ledger that is counted anew."""
        return replace(self, version=COUNTING_VERSION)

    def admits_same_claims(self, other: "Recipe") -> bool:
        """Return whether both accept the same labels, so that recounting the ledger turns one into the other."""
        return (self.learns, self.classes) == (other.learns, other.classes)
