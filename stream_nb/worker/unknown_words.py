"""The share of traffic's words that a model has never counted. It is taken from a sample, off the predict path."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.model.model import Model

SAMPLED_TEXTS = 64  # at most, between two measurements
SAMPLED_OF_BATCH = 8
SAMPLED_CHARACTERS = 1000  # of a text
WINDOW_SECONDS = 300


class _Count(NamedTuple):
    time: float
    words: int
    unknown: int


class UnknownWords:
    """One thread may call `sample` while another calls `measure`."""

    def __init__(self) -> None:
        self._texts: deque[str | None] = deque(maxlen=SAMPLED_TEXTS)
        self._counts: dict[str, list[_Count]] = defaultdict(list)

    def sample(self, texts: Sequence[str | None]) -> None:
        self._texts.extend(texts[:: len(texts) // SAMPLED_OF_BATCH + 1])

    def measure(self, models: Mapping[str, Model]) -> dict[str, float]:
        """Look up the words sampled since the last call. Return each model's share, if its window has any words."""
        texts = [self._texts.popleft() for _ in range(len(self._texts))]
        batch = Batch([Document(text=text[:SAMPLED_CHARACTERS]) for text in texts if text])
        now, shares = time.monotonic(), {}
        for name, model in models.items():
            counts = self._counts[name] = [count for count in self._counts[name] if count.time > now - WINDOW_SECONDS]
            if len(batch) and len(ids := batch.words(model.spec.tokenizer).ids):
                with model.lock:
                    known = model.counts.read(ids).owners
                counts.append(_Count(now, len(ids), len(ids) - len(np.unique(known))))
            if counts:
                shares[name] = sum(count.unknown for count in counts) / sum(count.words for count in counts)
        return shares
