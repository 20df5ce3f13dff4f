"""How much of a fetch to learn at once. Large slices are cheapest, within what Redis and memory allow."""

from collections.abc import Collection

from stream_nb.spec import ModelSpec

FEWEST_RECORDS = 20
TEXTBOOK_SLICE = 40_000, 4_000_000  # records and bytes
NGRAM_SLICE = 4000, 1_200_000  # with character n-grams, documents have several times the features
ENCODED_SLICE = 100, 20_000  # an encoder takes a thousand times as long, and partitions move only between slices
CELLS = 200_000  # the most (feature, class) counts that a slice changes; each takes about 250 bytes meanwhile


class Oversized(Exception):
    """The slice must shrink: its ids' histories are too large for one Redis call, or its commit keeps conflicting."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting  # records


class SliceSizes:
    def __init__(self, specs: Collection[ModelSpec]) -> None:
        ngrams = any(spec.traits.ngrams for spec in specs)
        self._most_records, self._most_bytes = NGRAM_SLICE if ngrams else TEXTBOOK_SLICE
        if any(spec.encoder for spec in specs):
            self._most_records, self._most_bytes = ENCODED_SLICE
        self._budget = min(spec.max_labels for spec in specs)
        self._fitting = self._most_records
        self._fitting_bytes: dict[str, int] = {}  # by model

    def limits(self, learned: int) -> tuple[int, int]:
        """Return the most records and bytes. A young model gets few, since a slice is tested before it is learned."""
        records = max(FEWEST_RECORDS, min(learned, self._budget) // 5)
        return min(records, self._most_records, self._fitting), min([self._most_bytes, *self._fitting_bytes.values()])

    def shrink(self, error: Oversized) -> None:
        self._fitting = max(1, error.fitting * 2 // 3)

    def grow_past(self, records: int) -> None:
        self._fitting = max(self._fitting, records * 9 // 8 + 1)

    def note_cells(self, model: str, size: int, cells: int) -> None:
        """Note that records of `size` bytes changed `cells` counts, to size the next slice by."""
        self._fitting_bytes[model] = size * CELLS // cells if cells else self._most_bytes
