"""Workloads in other shapes than a corpus's own: shortened, with features or vectors, as a table, or as events."""

import random
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.forum_events import Serializer, event, value_context
from benchmarks.workload import Record, Workload, record_of

LIKE_EVERY = 5  # of mixed events, each fifth is a like


class Shortened(Workload):
    """Each text is cut to the same share of its length, which leaves a mean of about 1 KB."""

    def _contents(self, texts: list[str], labels: list[str]) -> list[dict[str, Any]]:
        share = min(1, 1024 * len(texts) / sum(len(text.encode()) for text in texts))
        return [{"text": text[: int(share * len(text)) + 1]} for text in texts]


class WithFeatures(Workload):
    """Each text comes with a generated category, number and boolean."""

    def _contents(self, texts: list[str], labels: list[str]) -> list[dict[str, Any]]:
        rng, countries = random.Random(0), [f"country-{number}" for number in range(40)]

        def features() -> dict[str, Any]:
            days = round(rng.expovariate(1 / 400), 2)
            return {"country": rng.choice(countries), "account_days": days, "verified": rng.random() < 0.3}

        return [{"text": text, "features": features()} for text in texts]


class Table(Workload):
    """In place of each text, 22 generated categories of 2 to 12 values, which depend on its label."""

    def _contents(self, texts: list[str], labels: list[str]) -> list[dict[str, Any]]:
        rng = random.Random(0)
        values = {f"column_{n}": [f"value-{v}" for v in range(rng.randint(2, 12))] for n in range(22)}
        odds = {(c, name): [rng.random() for _ in own] for c in sorted(set(labels)) for name, own in values.items()}
        rows = ({name: rng.choices(own, odds[label, name])[0] for name, own in values.items()} for label in labels)
        return [{"features": row} for row in rows]


class Unrepeated(Workload):
    """No text to score comes twice, since an encoder's answer for a recent text is remembered."""

    def unlabeled(self, first: int, count: int) -> list[Record]:
        places = ((number, *divmod(number, len(self._scored))) for number in range(first, first + count))
        return [record_of(n, text=f"{self._scored[row]['text']} {lap}") for n, lap, row in places]


class WithVectors(Workload):
    """Each text comes with 384 generated numbers that depend on its label, as Python writes an encoder's float32."""

    def _contents(self, texts: list[str], labels: list[str]) -> list[dict[str, Any]]:
        rng = np.random.default_rng(0)
        means = {label: rng.normal(0, 0.006, 384) for label in sorted(set(labels))}
        vectors = (rng.normal(means[label], 0.05).astype(np.float32).tolist() for label in labels)
        return [{"text": text, "vector": vector} for text, vector in zip(texts, vectors, strict=True)]


class Events(Workload):
    """Each text to score is a forum's nested event. If `mixed`, some events are likes instead."""

    def __init__(self, data: Path, name: str, serialize: Serializer, mixed: bool) -> None:
        super().__init__(data, name)
        # All ids have one length, so each text is serialized once, and its id is replaced in the bytes.
        self._first_id, self._mixed = record_of(0)[0], mixed
        id, context = self._first_id.decode(), value_context("events")
        self._posts = [serialize(event("post", id, content["text"]), context) for content in self._scored]
        self._like = serialize(event("like", id), context)

    def unlabeled(self, first: int, count: int) -> list[Record]:
        ids = ((number, record_of(number)[0]) for number in range(first, first + count))
        return [(id, self._value(number).replace(self._first_id, id, 1)) for number, id in ids]

    def documents_among(self, records: int) -> int:
        return records - records // LIKE_EVERY * self._mixed

    def _value(self, number: int) -> bytes:
        return self._like if self._mixed and (number + 1) % LIKE_EVERY == 0 else self._posts[number % len(self._posts)]
