"""Workers whose commits conflict, against real Redis."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import Removals
from stream_nb.spec import ModelSpec
from stream_nb.store import contention
from stream_nb.store.contention import commit_fairly
from stream_nb.store.follower import Follower
from stream_nb.store.ledger import RedisLedger
from tests.store.builds import LOG, staging

SPEC = ModelSpec(method="multinomial")


@pytest.fixture
def build(database):
    with staging(database, SPEC) as build:
        yield build


def label(ledger, ids, name, time):
    claims = Claims.of(ids, [Claim(time, LOG, 0, time, time, None, name, "some words", None)] * len(ids))
    return ledger.revise(ids, claims)


def test_a_slow_worker_commits_while_a_quick_one_keeps_changing_the_same_page(build):
    attempts = itertools.count()

    def after_a_delay(_):  # asked for between reading and committing
        next(attempts)
        time.sleep(0.2)
        return Removals()

    quick = RedisLedger(Follower(build, SPEC), lambda _: Removals())
    slow = RedisLedger(Follower(build, SPEC), after_a_delay)
    label(quick, ["a", "b", "c"], "ham", 1)
    stop, times = threading.Event(), itertools.count(2)

    def correct_again_and_again():
        while not stop.wait(0.01):
            label(quick, ["a"], "scam", next(times))

    with ThreadPoolExecutor(2) as threads:
        corrections = threads.submit(correct_again_and_again)
        try:
            assert threads.submit(label, slow, ["b", "c"], "spam", 2).result(60) == 2
        finally:
            stop.set()
        corrections.result()
    assert build.documents() == {"scam": 1, "spam": 2}
    assert next(attempts) <= 2 * (1 + contention.TRIES_WITH_LEASE)


@pytest.mark.parametrize("outcomes", [[True], [False, False, True], [False] * 4], ids=str)
def test_the_lease_is_held_only_for_the_attempts_after_a_conflict(database, build, outcomes):
    held = []

    def attempt():
        held.append(database.call("EXISTS", build.lease_key))
        return outcomes[len(held) - 1]

    assert commit_fairly(build, attempt) == outcomes[-1]
    assert held == [0] + [1] * (len(outcomes) - 1)
    assert not database.call("EXISTS", build.lease_key)


def test_a_caller_that_outlasts_its_lease_leaves_the_next_holder_alone(database, build):
    def outlasting():
        yield False
        database.call("SET", build.lease_key, "another's", "PX", 60_000)
        yield True

    assert commit_fairly(build, outlasting().__next__)
    assert database.call("GET", build.lease_key) == b"another's"


@pytest.mark.parametrize("stray", [("SET", "", "PX", 3_600_000), ("SET", ""), ("LPUSH", "")], ids=str)
def test_a_lease_that_is_never_given_back_stops_nobody(database, build, monkeypatch, stray):
    monkeypatch.setattr(contention, "LEASE_MS", 100)
    database.call(stray[0], build.lease_key, *stray[1:])
    assert commit_fairly(build, iter([False, True]).__next__)
    assert not database.call("EXISTS", build.lease_key)
