"""A model fed the way a worker feeds it: by encoded deltas."""

from collections import Counter

from stream_nb.counts.counting import Tally
from stream_nb.counts.delta import Delta
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.model.calibrated.refit import refit
from stream_nb.model.calibrated.sample import choose_sample
from stream_nb.model.model import Model
from stream_nb.spec import ModelSpec


def documents_of(items):
    """From texts, dicts of features or documents."""
    return [
        Document(text=i) if isinstance(i, str) else Document(features=i) if isinstance(i, dict) else i for i in items
    ]


class Learner:
    def __init__(self, **settings):
        self.model = Model(ModelSpec(**settings))
        self.copies = Counter()
        self.deltas = []

    def learn(self, rows, signs=1):
        signs = [signs] * len(rows) if isinstance(signs, int) else signs
        tally = Tally(self.model.spec, Batch(documents_of(r[0] for r in rows)), [r[1] for r in rows], signs)
        delta, copies = tally.delta([self.copies[key] for key in tally.fingerprints])
        dict.update(self.copies, zip(tally.fingerprints, copies, strict=True))
        return self.apply(delta)

    def refit(self, rows):
        chosen = [rows[i] for i in choose_sample([repr(i) for i in range(len(rows))], [r[1] for r in rows])]
        return self.apply(refit(self.model, documents_of(r[0] for r in chosen), [r[1] for r in chosen]))

    def apply(self, delta):
        self.deltas.append(Delta.decode(delta.encode()))
        self.model.apply(self.deltas[-1])
        return self

    def scores(self, items):
        return self.model.score(Batch(documents_of(items)))

    def ask(self, item):
        scores = self.scores([item])
        return dict(zip(scores.classes, scores.probabilities[0].tolist(), strict=True))
