"""What processes share for a policy's thresholds, while Redis is full or after it is wiped."""

import numpy as np
import pytest

from stream_nb import Classifier
from stream_nb.errors import Unavailable
from stream_nb.local.servers import RedisServer
from stream_nb.store.catalog import Catalog
from stream_nb.store.connection import Database
from stream_nb.store.policy_state import PolicyState
from stream_nb.thresholds.audits import AUDITED, BLOCKED, AuditResult, judge_audits
from stream_nb.thresholds.choice import NO_BLOCKS
from tests.traffic import TARGETS, documents


@pytest.fixture
def sharing(tmp_path):
    """A classifier that blocks in a wave, the shared state, and a Redis of their own."""
    classifier = Classifier(**TARGETS, method="multinomial")
    classifier.learn(documents(1000, 0.3, 0, labeled=True))
    with RedisServer(tmp_path) as server:
        database = Database(server.url)
        state = PolicyState(Catalog(database, "test", "default"), classifier.spec)
        classifier.predict(documents(2000, 0.4, 1))
        state.exchange(classifier._policy.gate)
        assert classifier.policy_status().state == "blocking"
        yield classifier, state, database
        database.close()


def test_a_full_redis_does_not_bring_back_a_wave_that_has_ended(sharing):
    classifier, state, database = sharing
    gate, audited = classifier._policy.gate, len(state.audited())
    database.call("CONFIG", "SET", "maxmemory", 1)
    drawn = sum(p.audit for p in classifier.predict(documents(1000, 0, 2)))
    for _ in range(2):
        with pytest.raises(Unavailable):
            state.exchange(gate)
    database.call("CONFIG", "SET", "maxmemory", 0)
    state.exchange(gate)
    assert (state.traffic().documents, len(state.audited())) == (3000, audited + drawn)
    assert classifier.policy_status().block_threshold is None


def test_a_wiped_redis_does_not_undo_what_audits_showed(sharing):
    classifier, state, database = sharing
    state.store_audit(missed := AuditResult(loosest_level=NO_BLOCKS, since=1))
    state.exchange(classifier._policy.gate)
    database.call("FLUSHALL")
    state.exchange(classifier._policy.gate)
    assert "block" not in {p.action for p in classifier.predict(documents(1000, 0.4, 2))}
    assert state.audit() == missed


def test_an_older_snapshot_does_not_undo_what_later_audits_showed(sharing):
    classifier, state, database = sharing
    audited = np.array([(n / 100, 1000 + n, 5, BLOCKED) for n in range(80)], AUDITED)

    def judge(documents, harmful):
        found = audited[:documents]
        state.store_audit(judge_audits(found, found["draw"], np.arange(documents) < harmful, 0.9, 2000, state.audit()))
        state.exchange(classifier._policy.gate)

    def blocks():
        return "block" in {p.action for p in classifier.predict(documents(1000, 0.4, 2))}

    judge(50, harmful=50)
    snapshot = {key: database.call("DUMP", key) for key in database.call("KEYS", "*")}
    judge(80, harmful=50)
    assert not blocks()
    for key, value in snapshot.items():
        database.call("RESTORE", key, 0, value, "REPLACE")
    for _ in range(2):  # before and after the threshold is put back
        judge(50, harmful=50)
        assert not blocks()
    judge(80, harmful=80)  # the labels were wrong
    assert blocks()
