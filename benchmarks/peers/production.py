"""What the production set-up adds to a peer: skipped events, passed fields, actions, audits, evidence and a shadow.

Its thresholds are fixed, which is less work than following a precision target.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks.peers.batch_loop import batches, sender
from benchmarks.peers.common import AUDIT, Job, Prediction, words

BLOCK, REVIEW, LISTED_WORDS = 0.9, 0.5, 10


class Evidence(msgspec.Struct, gc=False):
    feature: str
    weight: float


class Passed(msgspec.Struct, gc=False, rename={"author": "post.author"}):
    author: str
    at: int


class Decision(Prediction, gc=False, omit_defaults=True):
    risk: float
    action: str
    fields: Passed
    audit: bool = False
    evidence: list[Evidence] | None = None


class Post(msgspec.Struct, gc=False):
    id: str
    body: str | None
    author: str


class Event(msgspec.Struct, gc=False):
    type: str
    at: int
    post: Post


def serve_production(
    job: Job,
    classes: Sequence[str],
    score_twice: Callable[[list[Any]], Sequence[NDArray[Any]]],
    word_weights: Mapping[str, float],
) -> None:
    """`score_twice` gives both models' probabilities for texts. A word's weight is how much it speaks for harm."""
    names, harmless = np.array(classes, dtype=object), classes.index(job.harmless)
    actions = np.array(["allow", "review", "block"], dtype=object)
    by_model = {model: dict(word_weights) for model in ("default", "shadow")}

    def evidence(text: Any, weights: dict[str, float]) -> list[Evidence]:
        strongest = sorted(weights.keys() & words(text), key=weights.__getitem__, reverse=True)[:LISTED_WORDS]
        return list(map(Evidence, strongest, map(weights.__getitem__, strongest)))

    def decisions(events: list[Event]) -> Iterator[list[Decision]]:
        ids, texts = [event.post.id for event in events], [event.post.body for event in events]
        passed = [Passed(event.post.author, event.at) for event in events]
        drawn = (np.fromiter(map(crc32, map(str.encode, ids)), np.uint32, len(ids)) < AUDIT * 2**32).tolist()
        for (model, weights), probabilities in zip(by_model.items(), score_twice(texts), strict=True):
            risks = 1 - probabilities[:, harmless]
            labels, chosen = names[probabilities.argmax(axis=1)], actions[np.digitize(risks, (REVIEW, BLOCK))]
            tables = map(dict, map(zip, [classes] * len(ids), probabilities.tolist()))
            columns = zip(ids, labels.tolist(), tables, risks.tolist(), chosen.tolist(), passed, drawn, strict=True)
            made = [
                Decision(id, model, 1, "ok", label, table, risk, action, fields, audit)
                for id, label, table, risk, action, fields, audit in columns
            ]
            for row in np.flatnonzero(risks >= REVIEW).tolist():
                made[row].evidence = evidence(texts[row], weights)
            yield made

    send = sender(job)
    for records, events in batches(job, "unlabeled", 10_000, msgspec.json.Decoder(Event).decode):
        if rows := [row for row, event in enumerate(events) if event.type == "post"]:
            keys, (first, second) = [records[row].key() for row in rows], decisions([events[row] for row in rows])
            send(first + second, keys * 2)
