"""The ledger's pages: their format, the index that finds them, and commits that race."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.errors import Unavailable
from stream_nb.ledger import claim_batch
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims, hash_ids
from stream_nb.ledger.exclusions import Erasure, Exclusions, Removals, pseudonym
from stream_nb.ledger.revision import Revision
from stream_nb.spec import ModelSpec
from stream_nb.store import follower, page_format, page_index
from stream_nb.store.build import Superseded
from stream_nb.store.follower import Follower
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.page_format import decode_pages, encode_pages
from stream_nb.store.page_index import PageIndex
from stream_nb.store.state import Progress
from stream_nb.store.transaction import Transaction
from tests.store.builds import LOG, RANKS, staging, way_back

SPEC, TEXT = ModelSpec(), "a text long enough to have its copies counted"
_offsets = itertools.count()


@pytest.fixture
def build(database):
    with staging(database, SPEC) as staged:
        yield staged


def claims_on(ids, label="ham", text=None):
    return Claims.of(ids, [Claim(1, LOG, 0, next(_offsets), 1, None, label, text or f"about {id}") for id in ids])


def prepared(index, claims):
    transaction, reading = Transaction(index.build, index.build.state()), index.read(claims.ids, to_write=True)
    transaction.revise(index, reading, Revision(reading.histories, claims, RANKS, Exclusions()), SPEC)
    return transaction


def erase(build, ids):
    removals = Removals([Erasure(2**62, {}, tuple(map(pseudonym, ids)))])
    RedisLedger(Follower(build, SPEC), lambda _: removals).remove(below=next(_offsets) + 1)


def stored_ids(build):
    return sorted(
        id for page in build.database.call("HVALS", build.keys.ledger) for id in set(decode_pages([page]).ids)
    )


numbers = st.integers(-1, 3) | st.integers(-1, 2**63 - 1)
names = st.none() | st.text(max_size=2)
texts = names | st.sampled_from(["x" * 3000, "y" * 9000])
mappings = st.none() | st.dictionaries(st.just("n"), st.sampled_from([1, True, 1.0, "1", None]))
any_claim = st.builds(
    Claim, numbers, st.sampled_from("ab"), numbers, numbers, numbers, names, names, texts, mappings, names, st.none()
)


@given(st.dictionaries(st.text(max_size=3), st.lists(any_claim, min_size=1, max_size=4)))
def test_entries_are_stored_whole(entries):
    found = {}
    for hashes, data in encode_pages(Claims.of_histories(entries)):
        page = decode_pages([data]).by_id()
        assert hashes == hash_ids(list(page)).astype("<u8").tobytes()
        assert found.keys().isdisjoint(page)
        found |= page
    assert repr(found) == repr(entries)


def test_repeats_store_their_text_once():
    (page,) = encode_pages(claims_on(["a"] * 100, text="x" * 100_000))
    assert len(page.data) < 110_000


def test_labels_that_come_one_at_a_time_share_pages(build):
    index, ids = PageIndex(build), [f"{n:03d}" for n in range(300)]
    for id in ids:
        assert prepared(index, claims_on([id])).commit()
    assert stored_ids(build) == ids
    assert build.database.call("HLEN", build.keys.ledger) < 10


@pytest.mark.parametrize("meanwhile", ["same id", "same page", "same text", "same offsets", "fence", "unrelated"])
@pytest.mark.parametrize("noticed_by", ["the index", "Lua"])
def test_a_commit_lands_only_if_what_it_read_still_holds(build, meanwhile, noticed_by, monkeypatch):
    assert prepared(PageIndex(build), claims_on(["old", "neighbour"])).commit()
    index = PageIndex(build)
    slow = prepared(index, Claims.joining([claims_on(["a"], text=TEXT), claims_on(["old"], "spam")]))
    slow.progress = {f"{LOG}:0": Progress(1, 1)}
    if noticed_by == "Lua":
        monkeypatch.setattr(index, "confirm", lambda reading: reading.indexed)
    if meanwhile == "fence":
        build.raise_fence(control=1)
    else:
        id = {"same id": "a", "same page": "neighbour"}.get(meanwhile, "b")
        rival = prepared(PageIndex(build), claims_on([id], text=TEXT if meanwhile == "same text" else None))
        rival.progress = {f"{LOG}:{int(meanwhile != 'same offsets')}": Progress(1, 1)}
        assert rival.commit()
    assert slow.commit() == (meanwhile == "unrelated")
    assert not slow.commit()  # as after a lost reply
    assert stored_ids(build) == sorted(id for page in PageIndex(build).scan() for id in page)  # none is left unlisted


def test_an_index_notices_that_redis_went_back(build):
    index = PageIndex(build)
    assert prepared(index, claims_on(["a"])).commit()
    go_back = way_back(build.database, build.keys)
    assert prepared(index, claims_on(["a"], "spam")).commit()
    index.read(["a"])
    go_back()
    assert prepared(PageIndex(build), claims_on(["b"])).commit()  # so that its last commit is newer than the index's
    assert prepared(index, claims_on(["a"], "scam")).commit()
    assert build.documents() == {"ham": 1, "scam": 1}


def test_a_commit_from_a_past_that_redis_has_lost_is_refused(build, monkeypatch):
    index = PageIndex(build)
    assert prepared(index, claims_on(["a"])).commit()
    go_back = way_back(build.database, build.keys)
    erase(build, ["a"])
    index = PageIndex(build)
    stale = prepared(index, claims_on(["a"], "spam"))
    monkeypatch.setattr(index, "confirm", lambda reading: reading.indexed)
    fence = build.state().meta.fence
    go_back()
    build.update_meta(build.state(), fence=fence)
    assert not stale.commit()
    assert build.documents() == {"ham": 1}


def test_ids_with_one_hash_stay_apart(build, monkeypatch):
    monkeypatch.setattr(claim_batch, "xxh3_64_intdigest", lambda id: int(id) % 3)
    monkeypatch.setattr(page_format, "PAGE_SIZE", 1)
    ids = list("0123456789")
    for some, label in ((ids[:2], "ham"), (ids[2:], "ham"), (ids[::2], "spam"), (ids[:1], "scam")):
        assert prepared(PageIndex(build), claims_on(some, label)).commit()
    assert build.documents() == {"ham": 5, "spam": 4, "scam": 1}
    assert stored_ids(build) == ids


def test_a_scan_meets_each_entry_once_however_they_move(build, monkeypatch):
    monkeypatch.setattr(page_format, "PAGE_SIZE", 200)
    monkeypatch.setattr(page_index, "SCAN_BYTES", 1)
    index, ids, met = PageIndex(build), [f"{n:02d}" for n in range(40)], []
    assert prepared(index, claims_on(ids)).commit()
    for number, page in enumerate(PageIndex(build).scan()):
        met += page
        assert prepared(index, claims_on([*ids[number::7], f"new {number}"], "spam")).commit()
    assert sorted(met) == ids


def test_a_scan_of_a_build_that_is_deleted_meanwhile_fails(build, monkeypatch):
    monkeypatch.setattr(page_index, "READ_IDS", 1)
    assert prepared(PageIndex(build), claims_on(["a", "b"])).commit()
    scan = PageIndex(build).scan()
    next(scan)
    build.delete()
    with pytest.raises(Superseded):
        list(scan)


def test_a_large_entry_shares_its_page_with_none():
    claims = Claims.joining([claims_on(["a"]), claims_on(["large"], text="x" * 9000), claims_on(["b"])])
    assert [decode_pages([page.data]).ids for page in encode_pages(claims)] == [["a"], ["large"], ["b"]]


def test_a_commit_that_fails_leaves_no_text_and_quotes_none(build):
    transaction = prepared(PageIndex(build), claims_on(["a"], text="secret"))
    build.database.call("SET", build.keys.offsets, "of the wrong type")
    transaction.progress = {f"{LOG}:0": Progress(1, 1)}
    with pytest.raises(Unavailable, match="WRONGTYPE") as failure:
        transaction.commit()
    assert "secret" not in str(failure.value)
    assert stored_ids(build) == []


def test_many_pages_are_listed_and_read_in_several_calls(build, monkeypatch):
    monkeypatch.setattr(page_format, "PAGE_SIZE", 1)
    monkeypatch.setattr(page_index, "PAGES_AT_ONCE", 7)
    monkeypatch.setattr(page_index, "READ_BYTES", 100)
    monkeypatch.setattr(page_index, "SCAN_BYTES", 100)
    ids = [f"{n:02d}" for n in range(70)]
    ledger = RedisLedger(Follower(build, SPEC), lambda _: Removals())
    for label in ("ham", "spam"):
        assert ledger.revise(ids, claims_on(ids, label)) == len(ids)
    assert build.documents() == {"spam": len(ids)}
    found = list(PageIndex(build).read_all(ids))
    assert len(found) > 1
    assert sorted(id for entries in found for id in entries) == ids


def test_an_index_lets_go_of_deleted_ids(build, monkeypatch):
    monkeypatch.setattr(page_index, "STALE_IDS", 0)
    index, ids = PageIndex(build), list("abcdef")
    assert prepared(index, claims_on(ids)).commit()
    assert index.locate(hash_ids(ids))[0].all()
    erase(build, ids[1:])
    assert np.flatnonzero(index.locate(hash_ids(ids))[0]).tolist() == [0]


def test_a_checkpoint_waits_for_a_backlog_only_until_the_journal_is_long(build, monkeypatch):
    copy = Follower(build, SPEC)
    assert prepared(copy.pages, claims_on(["a"])).commit()
    before = build.state().meta
    monkeypatch.setattr(follower, "SMALLEST_JOURNAL", before.journal_bytes // 2)
    copy.compact(may_wait=lambda _: True)
    assert build.state().meta.checkpoint == before.checkpoint
    monkeypatch.setattr(follower, "SMALLEST_JOURNAL", before.journal_bytes // 5)
    copy.compact(may_wait=lambda _: True)
    assert build.state().meta.checkpoint == before.version
