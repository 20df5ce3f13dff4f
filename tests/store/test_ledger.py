"""Guarantee 5 against real Redis: whatever happens, in whatever order, the counts are a fresh model's."""

import uuid
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_nb.documents import unpack_vector
from stream_nb.features.vectors.packing import pack_vector
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims, hash_ids
from stream_nb.ledger.embeddings import with_embeddings
from stream_nb.ledger.exclusions import Erasure, Removals, Rollback, pseudonym
from stream_nb.spec import ModelSpec
from stream_nb.store import page_format
from stream_nb.store.document_index import DocumentIndex, Documents, places_in
from stream_nb.store.follower import Follower
from stream_nb.store.ledger import RedisLedger
from tests.deployment import digest_of
from tests.encoders import ENCODER
from tests.store.builds import LOG, RANKS, staging

PARTITIONS = 3

ids = st.sampled_from("abcde")
sources = st.sampled_from([None, "moderator", "file", "user"])
times = st.integers(1, 6)
texts = st.sampled_from(["free prize for you now", "see you", "你好 世界", "", "you you you"])
features = st.none() | st.fixed_dictionaries({"n": st.sampled_from([1, 2.5, 1e9]), "c": st.sampled_from("xy")})
labels = st.sampled_from(["ham", "spam", "Spam", "scam", None])
vectors = st.sampled_from([None, None, [0.3, -1, 2], [1e-9, 0, 0], [5, 4, 3], [0, 0, 0]])
with_direction = vectors.filter(lambda vector: any(vector or ()))
documents = st.tuples(texts, features, vectors) | st.tuples(st.none(), st.none(), with_direction)
label_step = st.tuples(st.just("label"), st.integers(0, PARTITIONS - 1), ids, times, sources, labels, documents)
steps = st.lists(
    st.one_of(
        *[label_step] * 2,
        label_step.map(tuple),
        st.tuples(st.just("rollback"), st.sampled_from(["moderator", "file", "user"]), times),
        st.tuples(st.just("erase"), ids),
        st.tuples(st.just("evict"), st.integers(1, 3)),
    ),
    min_size=5,
    max_size=40,
)


def history(steps):
    """The events, and by the contract's own words the messages that count after them all."""
    events, standing, ends, horizon = [], [], [0] * PARTITIONS, 0
    for kind, *details in steps:
        if kind == "label":
            partition, id, time, source, label, (text, features, vector) = details
            place = time, LOG, partition, ends[partition], time
            claim = Claim(*place, source, label, text, features, vector=pack_vector(vector))
            ends[partition] += 1
            events.append((id, claim))
            standing.append((id, claim))
        elif kind == "rollback":
            events.append(Rollback(0, {LOG: list(ends)}, details[0], since=details[1]))
            standing = [(id, c) for id, c in standing if c.source != details[0] or c.timestamp < details[1]]
        elif kind == "erase":
            events.append(Erasure(0, {LOG: list(ends)}, ids=(pseudonym(details[0]),)))
            standing = [(id, claim) for id, claim in standing if id != details[0]]
        else:
            events.append(details[0])
            horizon = max(horizon, details[0])
    standing.sort(key=lambda pair: (RANKS.get(pair[1].source, 0), pair[1].time, pair[1].partition, pair[1].offset))
    winners = {id: claim for id, claim in standing if claim.time >= horizon}.values()
    return events, [
        {"text": c.text, "features": c.features, "vector": unpack_vector(c.vector), "label": c.label}
        for c in winners
        if c.label
    ]


@pytest.mark.parametrize("model", [{"encoder": ENCODER}, {"method": "multinomial"}, {"method": "bernoulli"}], ids=str)
@settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
@given(steps=steps, chance=st.randoms(use_true_random=False), page_size=st.sampled_from([1, 150, 8000]))
def test_counts_equal_a_fresh_models(database, model, steps, chance, page_size):
    events, counting = history(steps)
    events += chance.sample(events, len(events) // 3)  # replays
    chance.shuffle(events)
    spec, removals = ModelSpec(**model), Removals()
    with staging(database, spec) as build, patch.object(page_format, "PAGE_SIZE", page_size):
        ledgers, batch = [RedisLedger(Follower(build, spec), lambda _: removals) for _ in range(2)], []
        for number, event in enumerate(events, 1):
            ledger = chance.choice(ledgers)  # as two workers, each with an index of its own
            if isinstance(event, tuple):
                batch.append(event)
            elif isinstance(event, int):
                ledger.evict((event, 0, 0), by_budget=True)
            else:
                removals.add(event)
                ledger.remove(below=number)
            if batch and (number == len(events) or chance.random() < 0.4):
                claims = with_embeddings(Claims.of(*zip(*batch, strict=True)), ledger.model.spec)
                ledger.revise(claims.ids, claims)
                if chance.random() < 0.3:
                    for each in ledgers:
                        each.follower.reach(build.state())
                    ledger.follower.compact(force=True)
                batch = []
        expected = digest_of(counting, **model)
        assert ledger.model.digest() == expected
        assert Follower(build, spec).model.digest() == expected
        assert build.documents() == ledger.model.documents
        assert sum(build.documents().values()) == len(counting)
        assert sorted(id for page in ledger.scan() for id in page) == sorted(next(ledger.read("abcde")))
        assert build.state().meta.ids == len(next(ledger.read("abcde")))


def test_the_index_keeps_the_most_recent_documents(database):
    index, key = DocumentIndex(database, uuid.uuid4().hex, 1000), "unlabeled 0:3"
    for start in range(0, 5000, 250):
        offsets = range(start, start + 250)
        documents = Documents(hash_ids([f"d{n}" for n in offsets]), places_in(key, offsets))
        assert index.add(documents, start + 1, {key: (start or None, start + 250)})
    assert 1000 <= index.reach().documents <= 1400
    assert index.find(["d4000", "d4999", "d3000", "other"], [key, "unlabeled 0:4"]) == {key: {4000, 4999}}
    assert not index.add(documents, 1, {key: (250, 500)})
