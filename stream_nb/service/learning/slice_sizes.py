"""How much of a fetch to learn at once. Large slices are cheapest, as far as Redis, memory and rivals allow."""

from collections.abc import Collection

from stream_nb.spec import ModelSpec

FEWEST_RECORDS = 20
TEXTBOOK_SLICE = 40_000, 4_000_000  # records and bytes
CALIBRATED_SLICE = 4000, 600_000  # its documents have several times the features
CELLS = 200_000  # that a slice changes; each takes about 250 bytes on its way into the tables


class Oversized(Exception):
    """The slice's ids hold more in the ledger than one call should carry, or others keep changing some of it."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting  # records


class SliceSizes:
    def __init__(self, specs: Collection[ModelSpec]) -> None:
        calibrated = any(spec.method == "calibrated" for spec in specs)
        self._most_records, self._most_bytes = CALIBRATED_SLICE if calibrated else TEXTBOOK_SLICE
        self._budget = min(spec.max_labels for spec in specs)
        self._fitting = self._most_records
        self._fitting_bytes: dict[str, int] = {}  # by model

    def limits(self, learned: int) -> tuple[int, int]:
        """Records and bytes. Few while a model is young, since a slice is tested before any of it is learned."""
        records = max(FEWEST_RECORDS, min(learned, self._budget) // 5)
        return min(records, self._most_records, self._fitting), min([self._most_bytes, *self._fitting_bytes.values()])

    def shrink(self, error: Oversized) -> None:
        self._fitting = max(1, error.fitting * 2 // 3)

    def grow_past(self, records: int) -> None:
        self._fitting = max(self._fitting, records * 9 // 8 + 1)

    def note_cells(self, model: str, size: int, cells: int) -> None:
        """That records of `size` bytes changed so many."""
        self._fitting_bytes[model] = size * CELLS // cells if cells else self._most_bytes
