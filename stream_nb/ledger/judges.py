"""Small models that score a source's labels without having learned anything from that source.

The serving model will not do, even with the source's counts taken out: its weights were fitted to those labels too.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import Flags
from stream_nb.counts.counting import Tally
from stream_nb.documents import class_key
from stream_nb.features.batch import Batch
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.held_out import classes_of
from stream_nb.model.calibrated.refit import refit
from stream_nb.model.calibrated.sample import choose_sample
from stream_nb.model.disagreement import Verdicts, odds
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec

FEWEST_OF_CLASS = 5  # labels; a judge that has fewer cannot tell what the class looks like
_REFIT_SAMPLE = 2000
_KEPT_BACK = 1000  # labels, learned last, that show how sure the judge usually is


class Judge:
    def __init__(self, spec: ModelSpec, claims: Sequence[Claim], numbers: Mapping[str, int]) -> None:
        """Learn these labels with the calibrated method. `numbers` gives each class key its number in `Verdicts`."""
        self._model = model = Model(replace(spec, method="calibrated", prior="empirical", encoder=None))
        kept_back = min(len(claims) // 8, _KEPT_BACK)
        trial, learned = claims[:kept_back], claims[kept_back:]
        self._learn(learned)
        keys = model.counts.keys
        self._numbers = np.array([numbers[key] for key in keys], np.int64)
        self._columns = {keys[column]: column for column in np.flatnonzero(model.counts.documents >= FEWEST_OF_CLASS)}
        if not self.can_judge:
            return
        chosen = choose_sample(list(map(str, range(len(learned)))), classes_of(learned))[:_REFIT_SAMPLE]
        sample = [learned[row] for row in chosen]
        model.apply(refit(model, sample, classes_of(sample)))
        probabilities = model.score(Batch(trial)).probabilities
        predicted, doubts = probabilities.argmax(axis=1), 1 - probabilities.max(axis=1)
        # By predicted class. Rare hard cases make up most of the mean, so each class gets two more that are toss-ups.
        sums, sizes = (np.bincount(predicted, weights, len(keys)) for weights in (doubts, None))
        self._usual_doubt = (sums + 1) / (sizes + 2)
        self._learn([claim for claim in trial if class_key(claim.label or "") in self._columns])

    def _learn(self, claims: Sequence[Claim]) -> None:
        if claims:
            tally = Tally(self._model.spec, Batch(claims), classes_of(claims), [1] * len(claims))
            self._model.apply(tally.delta([0] * len(tally.fingerprints))[0])

    @property
    def can_judge(self) -> bool:
        return len(self._columns) > 1

    def judge(self, claims: Sequence[Claim]) -> tuple[Flags, Verdicts]:
        """Return which labels can be judged, and the verdicts on those."""
        _, probabilities, informed = self._model.score(Batch(claims))
        columns = {label: self._columns.get(class_key(label or ""), -1) for label in {c.label for c in claims}}
        given = np.array([columns[claim.label] for claim in claims], np.int64)
        judged = informed & (given >= 0)
        probabilities, given = probabilities[judged], given[judged]
        predicted, surest = probabilities.argmax(axis=1), probabilities.max(axis=1)
        priors = self._model.counts.counted / self._model.counts.counted.sum()
        misfit = odds(priors[given]) / odds(probabilities[np.arange(len(given)), given])
        clarity = odds(surest) * odds(self._usual_doubt[predicted])
        figures = (column.astype(np.float32) for column in (1 - surest, misfit, clarity))
        return judged, Verdicts(self._numbers[given], self._numbers[predicted], *figures)
