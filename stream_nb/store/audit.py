"""Reading all of a build to find damage, and reading what is left of a damaged one. Learners may run meanwhile."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.documents import class_key
from stream_nb.features.ids import WORD, kind_of
from stream_nb.ledger.claim_batch import Claims, hash_ids
from stream_nb.spec import ModelSpec
from stream_nb.store import journal
from stream_nb.store.build import Build
from stream_nb.store.damage import Damaged, parsing, require, sum_of_copies, sum_of_counters
from stream_nb.store.page_checks import checked_claims, has_checksums, require_content, require_hashes
from stream_nb.store.page_index import PAGES_AT_ONCE, READ_BYTES, read_pages
from stream_nb.store.seal import Seal, sum_of_offsets, sum_of_tallies
from stream_nb.store.state import State

SCANNED_COPIES, SCANNED_PAGES = 10_000, 100  # in one call


class _Ledger(NamedTuple):
    """What the decoded pages hold."""

    ids: int
    waiting: set[str]


def audit(build: Build) -> Seal | None:
    """Raise `Damaged` if any key is. Return a seal for a sound build that has none.

    `copies` and `waiting` cannot be read in one step, so their contents are checked, and a seal is returned, only if
    no commit lands meanwhile.
    """
    keys, plan = build.keys, build.read_plan()
    quality = build.quality_sums()
    build.quality_history()
    state, documents = build.state_and_documents()
    classes = {class_key(name): count for name, count in documents.items()}
    has_words = False
    if plan.recipe.is_known:
        with suppress(journal.Diverged):  # a new checkpoint has replaced the one being read
            has_words = _check_counts(build, state, classes)
    waiting = set(build.waiting(unsearched_only=False))
    ledger = _check_pages(build, state, waiting)
    copies_size, copies_sum = _read_copies(build, state)
    with parsing(keys.journal):
        later = build.database.call("XRANGE", keys.journal, f"({state.meta.version}-0", "+", "COUNT", 1)
    # Marking late labels as searched takes no commit, but reorders `waiting`, so that reading it may miss some.
    if build.state().meta.stamp != state.meta.stamp or len(waiting) != state.waiting:
        return None

    require(not later, keys.journal, "it has an entry of no commit")
    require(waiting == ledger.waiting, keys.waiting, "it does not match the ledger's late labels")
    if state.seal:
        require(copies_sum == state.seal.copies, keys.copies)
        return None
    require(ledger.ids == state.meta.ids, keys.ledger, "it does not match the number of ids")
    if has_words and plan.recipe.applied_to(ModelSpec()).traits.damps_floods and not plan.counts_only:
        require(copies_size, keys.copies, "it is empty")
    if quality != build.quality_sums():  # it was read before `state`
        return None
    return Seal(
        state.meta.stamp,
        copies_size,
        len(waiting),
        sum_of_tallies(msgspec.structs.asdict(state.meta)),
        sum_of_offsets(state.progress),
        sum_of_counters(classes.items()),
        sum_of_counters(quality.items()),
        copies_sum,
    )


def _check_counts(build: Build, state: State, classes: dict[str, int]) -> bool:
    """Check the checkpoint and the journal, and `classes` against them. Return whether any word is counted."""
    documents, words = Counter[str](), 0
    for delta in journal.read_counts(build, state.meta):
        for name, change in zip(delta.classes, delta.documents, strict=False):
            documents[class_key(name)] += change
        words += int(delta.cells.counts[kind_of(delta.cells.ids) == WORD].sum())
    require(documents == Counter(classes), build.keys.classes, "it does not match the counts")
    return words > 0


def _check_pages(build: Build, state: State, waiting: set[str]) -> _Ledger:
    """Check every page. In a sealed build, decode only those that lack checksums or hold a waiting id."""
    keys, waiting_hashes = build.keys, set(hash_ids(list(waiting)).tolist())
    ids, found_waiting = 0, set[str]()
    for name, page, hashes in _listed_pages(build, state):
        require_content(keys.ledger, name, page)
        require_hashes(keys.hashes, name, hashes)
        listed = np.frombuffer(hashes, "<u8")
        if state.seal and has_checksums(name) and (not waiting or waiting_hashes.isdisjoint(listed.tolist())):
            continue
        claims = checked_claims(keys.ledger, {name: page})
        # Without checksums, either key may be the garbled one. Blaming the ledger keeps it from being copied.
        require(set(hash_ids(claims.ids).tolist()) == set(listed.tolist()), keys.ledger, "a page has other ids")
        ids += len(set(claims.ids))
        found_waiting.update(id for id, claim in zip(claims.ids, claims, strict=True) if claim.waits)
    return _Ledger(ids, found_waiting)


def _listed_pages(build: Build, state: State) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the name, content and id hashes of each page of `state` that is still there."""
    keys, database, after = build.keys, build.database, b"0"
    listing = state.meta.paged, "WITHSCORES", "LIMIT", 0, PAGES_AT_ONCE
    while listed := database.call("ZRANGEBYSCORE", keys.pages, b"(" + after, *listing):
        with parsing(keys.pages):
            names = list(map(int, listed[::2]))
        pages = read_pages(build, names, READ_BYTES)
        hashes = database.call("HMGET", keys.hashes, *names[: len(pages)])
        for name, page, its_hashes in zip(names, pages, hashes, strict=False):
            if page and its_hashes:
                yield name, page, its_hashes
            elif database.call("ZSCORE", keys.pages, name) is not None:  # or else a commit has replaced it
                raise Damaged(keys.hashes if page else keys.ledger if its_hashes else keys.pages, "a page is missing")
        after = listed[2 * len(pages) - 1]


def _read_copies(build: Build, state: State) -> tuple[int, int]:
    """Return the size and checksum of `copies`. Both are meaningless if a commit has landed since `state`."""
    fingerprints, counts = [], []
    with parsing(build.keys.copies):
        for part in build.database.scan_hash(build.keys.copies, SCANNED_COPIES):
            require(set(map(len, part)) <= {8}, build.keys.copies, "it has a field that is no fingerprint")
            fingerprints.append(np.frombuffer(b"".join(part), "<u8"))
            counts.append(np.fromiter(map(int, part.values()), np.int64))
            require((counts[-1] > 0).all(), build.keys.copies, "it has a count below 1")
            if build.state().meta.stamp != state.meta.stamp:
                break
    distinct, firsts = np.unique(np.concatenate(fingerprints), return_index=True)  # a scan may repeat fields
    return len(distinct), sum_of_copies([distinct.tobytes()], np.concatenate(counts)[firsts])


def salvage(build: Build, ids: int | None) -> Iterator[Claims]:
    """Yield the ledger's claims without using any other key. No commit may land meanwhile.

    Raise `Damaged` unless all pages are sound and hold this many `ids`. With None, skip what is damaged instead.
    """
    seen, found = set[bytes](), 0
    tolerated = (Damaged,) if ids is None else ()
    with suppress(*tolerated), parsing(build.keys.ledger):
        for pages in build.database.scan_hash(build.keys.ledger, SCANNED_PAGES):
            sound = []
            for name in pages.keys() - seen:
                with suppress(*tolerated), parsing(build.keys.ledger):
                    sound.append(checked_claims(build.keys.ledger, {int(name): pages[name]}))
                    found += len(set(sound[-1].ids))
            seen.update(pages)
            if sound:
                yield Claims.joining(sound)
    require(ids in (None, found), build.keys.ledger, "it does not match the number of ids")
