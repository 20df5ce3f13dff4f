"""Guarantee 5 against real Redis: whatever happens, in whatever order, the counts are a fresh model's."""

import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream_nb.model.claim_columns import Claims, hash_ids
from stream_nb.model.claims import Claim
from stream_nb.model.exclusions import Erasure, Exclusions, Removals, Rollback, pseudonym
from stream_nb.model.recipe import Recipe
from stream_nb.model.revision import Revision
from stream_nb.model.spec import ModelSpec
from stream_nb.store.build import Fence, Plan, Progress
from stream_nb.store.catalog import Catalog
from stream_nb.store.connection import Database
from stream_nb.store.journal import Follower
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.pages import Pages
from stream_nb.store.recent import Documents, RecentIndex, places_in
from stream_nb.store.transaction import Transaction
from tests.deployment import digest_of

RANKS = {"moderator": 5, "file": -1}
LOG, PARTITIONS = "labeled 0", 3

ids = st.sampled_from("abcde")
sources = st.sampled_from([None, "moderator", "file", "user"])
times = st.integers(1, 6)
texts = st.sampled_from(["free prize for you now", "see you", "你好 世界", "", "you you you"])
features = st.none() | st.fixed_dictionaries({"n": st.sampled_from([1, 2.5, 1e9]), "c": st.sampled_from("xy")})
labels = st.sampled_from(["ham", "spam", "Spam", "scam", None])
label_step = st.tuples(st.just("label"), st.integers(0, PARTITIONS - 1), ids, times, sources, labels, texts, features)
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


@pytest.fixture(scope="module")
def database(servers):
    database = Database(servers.redis_url)
    yield database
    database.close()


def staging(database, spec):
    plan = Plan(0, Recipe.of(spec, "default", RANKS), "control 0", 0, {})
    return Catalog(database, uuid.uuid4().hex, "default").staging(plan, Fence(0), {})


def history(steps):
    """The events, and by the contract's own words the messages that count after them all."""
    events, standing, ends, horizon = [], [], [0] * PARTITIONS, 0
    for kind, *details in steps:
        if kind == "label":
            partition, id, time, source, label, text, features = details
            claim = Claim(time, LOG, partition, ends[partition], time, source, label, text, features)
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
    return events, [{"text": c.text, "features": c.features, "label": c.label} for c in winners if c.label]


@pytest.mark.parametrize("method", ["calibrated", "multinomial", "bernoulli"])
@settings(max_examples=60, suppress_health_check=[HealthCheck.too_slow])
@given(steps=steps, chance=st.randoms(use_true_random=False))
def test_counts_equal_a_fresh_models(database, method, steps, chance):
    events, counting = history(steps)
    events += chance.sample(events, len(events) // 3)  # replays
    chance.shuffle(events)
    spec, removals = ModelSpec(method), Removals()
    with staging(database, spec) as build:
        ledger, batch = RedisLedger(Follower(build, spec), lambda _: removals), []
        for number, event in enumerate(events, 1):
            if isinstance(event, tuple):
                batch.append(event)
            elif isinstance(event, int):
                ledger.evict((event, 0, 0), by_budget=True)
            else:
                removals.add(event)
                build.raise_fence(control=number)
                ledger.sweep("removed")
            if batch and (number == len(events) or chance.random() < 0.4):
                claims = Claims.of(*zip(*batch, strict=True))
                ledger.revise(claims.ids, claims)
                ledger.follower.compact(force=chance.random() < 0.3)
                batch = []
        expected = digest_of(counting, method=method)
        assert ledger.model.digest() == expected
        assert Follower(build, spec).model.digest() == expected
        assert build.documents() == ledger.model.documents
        assert sum(build.documents().values()) == len(counting)


@pytest.mark.parametrize("meanwhile", ["same id", "same text", "same offsets", "fence", "unrelated"])
def test_a_commit_lands_only_if_what_it_read_still_holds(database, meanwhile):
    spec, text = ModelSpec(), "a text long enough to have its copies counted"

    def prepared(id, text, partition):
        transaction, pages = Transaction(build, build.state()), Pages(build)
        reading, claims = pages.read([id]), Claims.of([id], [Claim(1, LOG, partition, 0, 1, None, "ham", text)])
        transaction.revise(pages, reading, Revision(reading.entries, claims, RANKS, Exclusions()), spec)
        transaction.progress = {f"{LOG}:{partition}": Progress(1, 1)}
        return transaction

    with staging(database, spec) as build:
        slow = prepared("a", text, 0)
        if meanwhile == "fence":
            build.raise_fence(control=1)
        else:
            rival = {"same id": ("a", "b", 1), "same text": ("b", text, 1), "same offsets": ("b", "b", 0)}
            assert prepared(*rival.get(meanwhile, ("b", "b", 1))).commit()
        assert slow.commit() == (meanwhile == "unrelated")
        assert not slow.commit()  # as after a lost reply


def test_the_index_keeps_the_most_recent_documents(database):
    index, key = RecentIndex(database, uuid.uuid4().hex, 1000), "unlabeled 0:3"
    for start in range(0, 5000, 250):
        offsets = range(start, start + 250)
        documents = Documents(hash_ids([f"d{n}" for n in offsets]), places_in(key, offsets))
        assert index.add(documents, start + 1, {key: (start or None, start + 250)})
    assert 1000 <= index.reach().documents <= 1400
    assert index.find(["d4000", "d4999", "d3000", "other"], [key, "unlabeled 0:4"]) == {key: {4000, 4999}}
    assert not index.add(documents, 1, {key: (250, 500)})
