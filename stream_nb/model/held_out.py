"""What a model would say of labeled documents had it not learned them.

Counts subtract exactly, so this works the same for every method: unlearn the documents in a private copy of the model,
and score them as usual. `ledger.held_out` runs it over a whole ledger.
"""

import copy
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from stream_nb.arrays import Ids, Ints
from stream_nb.counts.counting import Tally
from stream_nb.counts.delta import Calibration, Cells, Delta
from stream_nb.counts.table import LazyCountTable
from stream_nb.features.batch import Batch
from stream_nb.model.calibrated.regression import without_part
from stream_nb.model.model import Model, Scores

_CELLS_PER_LOCK = 200_000  # features times classes that are read in one hold of the model's lock
_MOST_FETCHED = 500_000  # features; beyond this, the private count table starts afresh

Copies = Callable[[Sequence[bytes]], list[int]]  # returns how many copies of each `Tally` fingerprint were learned


class HeldOutModel:
    """A private copy of a model, from which labels can be left out. The model itself goes on serving and learning.

    The count table is copied only as far as it is used, so memory follows the labels left out, not the model's size.
    """

    def __init__(self, model: Model, copies: Copies, calibration: Calibration | None = None) -> None:
        self._source, self._copies = model, copies
        # A bound method would make a cycle, and keep the copy's arrays until a garbage collection.
        self._table = LazyCountTable(partial(HeldOutModel._fetch, weakref.proxy(self)))
        with model.lock:
            self._keys, calibration = model.counts.keys, calibration or model.calibration
            # The second argument makes the copy hold the lazy table in place of the real one.
            counts = copy.deepcopy(model.counts, {id(model.counts.table): self._table})
        self._model = Model(model.spec, counts, calibration)
        self._part: int | None = None
        self.documents = dict(zip(self._keys, counts.documents.tolist(), strict=True))  # by class key

    def score_without(self, batch: Batch, classes: Sequence[str], scored: Batch, part: int = 0) -> Scores:
        """Return the scores of `scored` while the labels of `batch` are left out.

        The calibrated method has also learned from its labels in a refit. It gets what was fitted
        without this `part` of the sample, which should be the `part_of` the scored documents.
        """
        fitted = self._model.calibration
        if fitted and (fitted.cross_fitted or fitted.vectors) and part != self._part:
            self._model.apply(Delta(calibration=without_part(fitted, part)))
            self._part = part
        if len(self._table.fetched) > _MOST_FETCHED:
            self._table.clear()
        tally = Tally(self._model.spec, batch, classes, np.full(len(batch), -1))
        delta, copies = tally.delta(self._copies(tally.fingerprints))
        self._model.apply(delta)
        scores = self._model.score(scored)
        self._model.apply(Tally(self._model.spec, batch, classes, np.full(len(batch), 1)).delta(copies)[0])
        return scores

    def _fetch(self, ids: Ids) -> list[Cells]:
        """Return the cells that add up to these features' counts in the private copy."""
        step, found = _CELLS_PER_LOCK // max(len(self._keys), 1) + 1, []
        for start in range(0, len(ids), step):
            with self._source.lock:
                found.append((part := ids[start : start + step], self._source.counts.read(part, self._keys)))
        numbers = np.array([self._model.counts.number(key) for key in self._keys], np.int64)
        return [_renumbered(Cells(part[owners], classes, counts), numbers) for part, (owners, classes, counts) in found]


def _renumbered(cells: Cells, numbers: Ints) -> Cells:
    """Return the cells with new class numbers, and without those whose new number is -1."""
    classes = numbers[cells.classes]
    kept = classes >= 0
    return Cells(cells.ids[kept], classes[kept], cells.counts[kept])
