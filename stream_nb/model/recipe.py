"""The settings that decide what a ledger's counts are. They are stored with the counts."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from stream_nb.model.documents import class_key
from stream_nb.model.spec import COUNTING_VERSION, Method, ModelSpec, Tokenizer


class Recipe(Struct, frozen=True):
    version: int
    method: Method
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
