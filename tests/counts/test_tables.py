import subprocess
import sys
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb import Classifier
from stream_nb.counts import table as count_table
from stream_nb.counts.cell_sums import CellSums
from stream_nb.counts.delta import Cells, Delta, MomentDelta
from stream_nb.counts.table import CountTable
from stream_nb.documents import Document
from stream_nb.features.batch import Batch, Tokens
from stream_nb.model import weight_cache
from stream_nb.model.model import Model
from tests.learner import Learner

METHODS = ["calibrated", "multinomial", "bernoulli", "complement", "categorical"]
VALUES = st.one_of(st.booleans(), st.sampled_from("xyz"), st.integers(-3, 3), st.floats(-1e100, 1e100))
DOCUMENTS = st.builds(
    Document,
    text=st.none() | st.lists(st.sampled_from(["buy", "now", "hello", "免费", "x"]), max_size=3).map(" ".join),
    features=st.none() | st.dictionaries(st.sampled_from("ab"), VALUES),
)
ROWS = st.tuples(DOCUMENTS, st.sampled_from(["ham", "spam", "scam"]))


def cells_of(rows):
    ids, classes, counts = np.array(rows, np.int64).reshape(-1, 3).T.copy()
    return Cells(ids.view(np.uint64), classes, counts)


def listed(cells):
    return list(zip(cells.ids.tolist(), cells.classes.tolist(), cells.counts.tolist(), strict=True))


@given(st.lists(st.tuples(st.lists(st.integers(1, 40), max_size=30), st.integers(0, 2), st.integers(-2, 2))))
def test_cells_are_summed_as_a_dict_does(documents):
    sums, expected = CellSums(), Counter()
    for half in (documents[::2], documents[1::2]):
        ids = np.array([id_ for own, _, _ in half for id_ in own], np.uint64)
        classes, weights = (np.array([document[field] for document in half], np.int64) for field in (1, 2))
        sums.add(Tokens(ids, np.cumsum([0, *(len(own) for own, _, _ in half)])), classes, weights)
    for own, number, weight in documents:
        for id_ in own:
            expected[id_, number] += weight
    assert sorted(listed(sums.cells())) == sorted((*key, count) for key, count in expected.items() if count)


@pytest.mark.parametrize(("features", "classes"), [(3000, 2), (300, 9), (4, 600)])
def test_the_table_counts_as_a_dict_does(features, classes):
    chance = np.random.default_rng(0)
    table, expected = CountTable(), Counter()
    for _ in range(30):
        rows = chance.integers((1, 0, -1), (features, classes, 3), (500, 3)).tolist()
        rows += [(*key, -count) for key, count in expected.items() if chance.random() < 0.3]
        table.add(cells_of(rows))
        for id_, number, count in rows:
            expected[id_, number] += count
        held = [cell for ids, found in table.scan(100) for cell in listed(Cells(ids[found.owners], *found[1:]))]
        assert sorted(held) == sorted((*key, count) for key, count in expected.items() if count)


def test_slots_move_a_piece_at_a_time(monkeypatch):
    monkeypatch.setattr(count_table, "_MOVED_AT_ONCE", 64)
    ids = np.random.default_rng(0).integers(1, 2**63, 5000).astype(np.uint64)
    table, counts = CountTable(), np.arange(1, 5001)
    table.add(Cells(ids, counts % 3, counts))
    assert table.read(ids).counts.tolist() == counts.tolist()


def test_memory_levels_off_under_churn():
    table, sizes = CountTable(), []
    for round_ in range(60):
        for first, sign in ((round_, 1), (round_ - 5, -1))[: 1 + (round_ >= 5)]:
            table.add(cells_of([(first * 500 + i + 1, c, sign) for i in range(500) for c in range(i % 5)]))
        sizes.append((len(table.slots), len(table.pool)))
    assert sizes[-1] == sizes[10]


@given(
    st.lists(st.tuples(st.integers(1, 2**63 - 1), st.integers(0, 65535), st.integers(-(2**45), 2**45))),
    st.integers(),
    st.integers(0, 4000),
)
def test_a_delta_survives_encoding(rows, number, shift):
    moments = [MomentDelta(5, 0, -2, number << shift, number**2)]
    by_class = tuple([value] * (1 + max((row[1] for row in rows), default=0)) for value in ("é", 1, 2, 3))
    decoded = Delta.decode(Delta(*by_class, 4, cells_of(rows), moments).encode())
    assert (decoded.classes, decoded.documents, decoded.texts, decoded.surplus) == by_class
    assert (decoded.turnover, listed(decoded.cells), decoded.moments) == (4, rows, moments)


def test_a_cut_delta_is_refused():
    with pytest.raises(ValueError, match="truncated"):
        Delta.decode(Delta(["a"], [1], [1], [0], 1, cells_of([(1, 0, 1)])).encode()[:-5])


def test_deltas_load_without_numba():
    subprocess.run(
        [sys.executable, "-c", "import sys, stream_nb.counts.delta; assert 'numba' not in sys.modules"], check=True
    )


def assert_same(model, other, questions):
    assert (model.digest(), model.features, model.documents) == (other.digest(), other.features, other.documents)
    ours, theirs = model.score(Batch(questions)), other.score(Batch(questions))
    assert np.isfinite(ours.probabilities).all()
    assert ours.informed.tolist() == theirs.informed.tolist()
    np.testing.assert_allclose(ours.probabilities, theirs.probabilities, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=25)
@given(st.lists(st.tuples(ROWS, st.integers(1, 7), st.integers(0, 7)), max_size=10), st.randoms(use_true_random=False))
def test_any_history_equals_a_fresh_model(method, history, chance):
    questions = [row[0] for row, _, _ in history]
    learner, kept, undo = Learner(method=method), [], []
    for row, copies, undone in history:
        learner.learn([row] * copies + undo, [1] * copies + [-1] * len(undo)).scores(questions)
        undo = [row] * min(copies, undone)
        kept += [row] * (copies - len(undo))
    learner.learn(undo, -1)
    fresh = Learner(method=method).learn(kept).model
    assert_same(learner.model, fresh, questions)

    for deltas in (list(learner.model.snapshot()), learner.deltas):
        replica = Model(fresh.spec)
        for delta in chance.sample(deltas, len(deltas)):
            replica.apply(Delta.decode(delta.encode()))
        assert_same(replica, fresh, questions)


def test_the_digest_tells_models_apart():
    histories = [[("a", "x")], [("a", "y")], [("b", "x")], [("a a", "x")], [({"n": 1}, "x")], [({"n": 2}, "x")], []]
    assert len({Learner(method="multinomial").learn(rows).model.digest() for rows in histories}) == len(histories)


def test_a_class_keeps_its_first_spelling_until_it_goes():
    learner = Learner().learn([("a", "Spam"), ("b", "SPAM"), ("c", "ham")])
    assert learner.model.documents == {"ham": 1, "Spam": 2}
    assert learner.learn([("a", "spam"), ("b", "spam")], -1).model.documents == {"ham": 1}
    assert learner.learn([("a", "sPaM")]).model.documents == {"ham": 1, "sPaM": 1}


def test_counts_pass_32_bits():
    learner = Learner(method="multinomial").learn([("word", "a"), ("other", "b")])
    delta = learner.deltas[0]
    delta.cells.counts *= 10**12
    assert learner.apply(delta).model.word_counts("word") == {"a": 10**12 + 1, "b": 0}


@pytest.mark.parametrize("method", ["multinomial", "calibrated"])
@pytest.mark.parametrize("classes", [5, 39])
@pytest.mark.parametrize(("limit", "size"), [("_CACHE_BYTES", 400), ("_USUAL_ROWS", 4)])
def test_a_full_cache_of_weights_changes_no_score(method, classes, limit, size, monkeypatch):
    rows = [(" ".join(f"w{j}" for j in range(i, 2 * i)), f"c{i % classes}") for i in range(1, 40)]
    roomy = Learner(method=method).learn(rows)
    expected = roomy.scores(text for text, _ in rows).probabilities
    monkeypatch.setattr(weight_cache, limit, size)
    monkeypatch.setattr(weight_cache, "_LAST_TICKET", 50)
    cramped = Learner(method=method).learn(rows)
    np.testing.assert_allclose(cramped.scores(text for text, _ in rows).probabilities, expected, rtol=1e-4)


@pytest.mark.parametrize(("features", "slots"), [(300, 2**11), (450, 2**12), (70_000, 2**20)])
def test_only_a_large_table_grows_ahead_as_if_every_cell_were_a_new_feature(features, slots):
    table, ones = CountTable(), np.ones(features, np.int64)
    table.add(Cells(np.arange(1, features + 1, dtype=np.uint64), ones, ones))
    table.grow_ahead(100_000, nullcontext())
    assert len(table.slots) == slots


def test_a_table_that_grows_ahead_scores_as_before_and_need_not_grow_again():
    classifier = Classifier(method="multinomial")
    classifier.learn([f"word{n} and" for n in range(500)], ["ham", "spam"] * 250)
    model, questions = classifier._ledger.model, Batch([Document(text=f"word{n}") for n in range(600)])
    table, before = model.counts.table, (model.digest(), model.score(questions).probabilities.tolist())
    slots = table.slots
    table.grow_ahead(1, model.lock)
    assert table.slots is slots
    table.grow_ahead(400, model.lock)
    assert len(slots := table.slots) == 4096
    pool, room = table.pool, len(table.pool)
    assert (model.digest(), model.score(questions).probabilities.tolist()) == before
    classifier.learn([f"new{n}" for n in range(400)], ["ham"] * 400)
    assert table.slots is slots
    assert table.pool is pool
    assert len(pool) == room
