"""A slice of the fault run, and the races that it is too coarse to meet."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from benchmarks.faults.checker import MODELS, miscount
from benchmarks.faults.expectation import Claim, vector_of, winners
from benchmarks.faults.run import run
from benchmarks.faults.scene import Servers, proxied_redis
from benchmarks.faults.schedule import BY_NAME
from benchmarks.faults.stalls import ENOUGH_RECORDS, StallClock
from benchmarks.faults.workers import copy_without_offset_check
from stream_nb import Classifier
from stream_nb.counts.delta import Delta
from stream_nb.features.batch import Batch
from stream_nb.local.servers import RedisServer
from stream_nb.messages.prediction_json import predict_json
from stream_nb.spec import ModelSpec, Recipe
from stream_nb.store.build import Superseded
from stream_nb.store.catalog import Catalog
from stream_nb.store.connection import Database
from stream_nb.store.damage import Damaged
from stream_nb.store.follower import Follower
from stream_nb.store.page_index import PageIndex
from stream_nb.store.replica import Replica
from stream_nb.store.state import Fence, Plan, Progress
from stream_nb.store.transaction import Transaction
from tests.store.builds import way_back

SPEC = ModelSpec(method="multinomial")
SLICE = [
    *("redis_reply_lost", "worker_paused", "redis_failed_over", "output_refused", "redis_restored"),
    *("partitions_added", "redis_restarted", "worker_terminated", "redis_wiped"),
]


def test_a_slice_of_the_fault_run(kafka_cluster, tmp_path):
    with proxied_redis(tmp_path, cluster=False) as redis:
        totals = run([BY_NAME[name] for name in SLICE], 1, Servers(kafka_cluster, redis), tmp_path, print)
    assert totals.faults.total() == len(SLICE)
    assert min(totals.sent["late"], totals.sent["withdrawal"], totals.sent["bad"], totals.documents) > 0


@pytest.mark.parametrize(
    ("last_reading", "stuck_seconds"),
    [((True, 7, 500), 60), ((False, 7, 500), 0), ((True, 8, 500), 0)],
    ids=["stuck", "unready", "progress"],
)
def test_a_stall_is_timed_only_while_a_ready_worker_has_work_and_finishes_none(last_reading, stuck_seconds):
    clock = StallClock()
    assert clock.observe(0, True, 7, 100) == 0
    assert clock.observe(500, True, 7, 100) == 0  # nothing was sent meanwhile
    assert clock.observe(501, True, 7, 100 + ENOUGH_RECORDS) == 0
    assert clock.observe(561, *last_reading) == stuck_seconds


@pytest.mark.parametrize("method", MODELS)
def test_the_checker_notices_one_label_too_few_or_one_wrong_word(method):
    first = Claim("a", "bala bala bale", "u", "ham", "reviewer", 1, 0, 0)
    outranked = first._replace(label="spam", source="crowd", time=2)
    second = first._replace(id="b", text="bali", label="spam")
    classifier = Classifier(method=method)
    classifier.learn([{"text": c.text, "vector": vector_of(c.text), "label": c.label} for c in (first, second)])
    model = classifier._ledger.model
    assert miscount(model, winners([first, outranked, second])) is None
    assert "documents" in miscount(model, [first, second, first._replace(id="c")])
    assert "'bali'" in miscount(model, [first, second._replace(text="balo")])


def test_the_offset_check_can_still_be_found_and_removed(tmp_path):
    assert "raise Behind" not in (copy_without_offset_check(tmp_path) / "service/learning/slices.py").read_text()


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as running:
        yield running


@pytest.fixture
def catalog(server):
    return Catalog(Database(server.url), "site", "default")


def staging(catalog):
    plan = Plan(0, Recipe.of(SPEC, "default", {}), "control", 0, {})
    return catalog.staging(plan, Fence(0), {"labeled:0": Progress(0)})


def live_build(catalog):
    with staging(catalog) as build:
        catalog.install(build, catalog.head())
    catalog.promote(catalog.head())
    return build


def commit(build, offset):
    transaction = Transaction(build, build.state())
    transaction.delta, transaction.progress = Delta(["ham"], [1], [1], [0]), {"labeled:0": Progress(offset)}
    assert transaction.commit()


def test_a_replica_keeps_its_version_until_redis_has_passed_it(catalog):
    build, replica = live_build(catalog), Replica(catalog, SPEC)
    commit(build, 1)
    follower, go_back = replica.refresh(), way_back(catalog.database, build.keys)
    commit(build, 2)
    follower.wait(1)  # as between two refreshes
    served = replica.model.version
    go_back()
    replica.refresh()
    assert (replica.model.version, replica.model.documents) == (served, {"ham": 2})
    commit(build, 2)
    replica.refresh()
    assert replica.model.version == build.state().meta.version > served


def test_a_replica_follows_the_scoring_build_during_a_rebuild(catalog):
    build, replica = live_build(catalog), Replica(catalog, SPEC)
    replica.refresh()
    with staging(catalog) as rebuilt:
        catalog.install(rebuilt, catalog.head())
    commit(build, 1)
    replica.refresh()
    assert replica.model.documents == {"ham": 1}


def test_the_journal_is_trimmed_by_the_checkpoint_that_redis_has_now(catalog, monkeypatch):
    build = live_build(catalog)
    commit(build, 1)
    follower, go_back = Follower(build, SPEC), way_back(catalog.database, build.keys)
    follower.compact(force=True)
    assert catalog.database.call("XLEN", build.keys.journal) == 0
    before_failover = build.state()
    go_back()
    with monkeypatch.context() as patch:
        patch.setattr(build, "state", lambda: before_failover)
        follower.compact(force=True)
    assert Follower(build, SPEC).model.documents == {"ham": 1}


def test_a_checkpoint_holds_up_changes_but_not_scoring(catalog, monkeypatch):
    build = live_build(catalog)
    commit(build, 1)
    follower = Follower(build, SPEC)
    snapshot = follower.model.snapshot

    def interrupted():
        commit(build, 2)
        change = threads.submit(follower.reach, build.state())
        assert not wait([change], timeout=0.1).done
        threads.submit(predict_json, "", follower.model, Batch([]), [], evidence="never", listed_classes=1).result(60)
        yield from snapshot()

    monkeypatch.setattr(follower.model, "snapshot", interrupted)
    with ThreadPoolExecutor(2) as threads:
        follower.compact(force=True)
    assert Follower(build, SPEC).model.documents == {"ham": 2}


def test_a_build_filled_across_a_restart_is_not_installed(server, catalog):
    with staging(catalog) as build:
        server.kill()
        server.start()
        with pytest.raises(Superseded):
            catalog.install(build, catalog.head())
    assert not catalog.head().learning


def test_a_lost_head_is_written_again_for_a_model_that_was_never_idle(catalog):
    build = live_build(catalog)
    commit(build, 1)
    with staging(catalog):
        catalog.database.call("DEL", f"{catalog.prefix}:head")
        with pytest.raises(Damaged) as damage:
            catalog.audit()
        catalog.repair(damage.value)
    assert catalog.head().live == build.id
    assert build.state().meta.settled < build.state().meta.version


def test_a_build_being_filled_is_garbage_only_by_the_clock_of_redis(catalog, monkeypatch):
    an_hour_on = time.time() + 3600
    with staging(catalog) as build:
        monkeypatch.setattr(time, "time", lambda: an_hour_on)
        catalog.collect_garbage()
        assert build.state()
        monkeypatch.setattr(catalog.database, "clock", lambda: an_hour_on * 1e6)
        catalog.collect_garbage()
        with pytest.raises(Superseded):
            build.state()


def test_a_ledger_that_went_back_is_not_copied_under_later_offsets(catalog):
    build = live_build(catalog)
    go_back = way_back(catalog.database, build.keys)
    commit(build, 1)
    state = build.state()
    go_back()
    with pytest.raises(Superseded):
        list(PageIndex(build).scan(state))
