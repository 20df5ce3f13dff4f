"""The compiled method against its definition in tests/reference/calibrated.py."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.optimize import minimize

from stream_nb import Classifier
from stream_nb.arrays import starts_of
from stream_nb.counts.delta import Calibration, Delta, Discounts, Windows
from stream_nb.documents import Document, text_hash
from stream_nb.features.batch import Batch, Tokens
from stream_nb.features.ids import kind_of
from stream_nb.model.calibrated import confidence, long_texts, refit, regression
from stream_nb.model.calibrated.common_features import CommonFeatures
from stream_nb.model.calibrated.leave_one_out import Basis, hold_out
from stream_nb.model.calibrated.placeholders import stored_placeholder
from stream_nb.model.calibrated.scoring import FORMULAS_VERSION
from tests.learner import Learner
from tests.reference import calibrated as reference
from tests.reference import calibrated_refit as fitting

WORDS = ["free", "prize", "prizes", "lunch", "see", "you", "at", "noon", "win", "winner", "call", "a"]
SEEDS = st.integers(0, 2**32)
few_examples = settings(max_examples=12)


@cache
def tokenize(text):
    ids = Batch([Document(text=text)]).rich("unicode").ids
    return frozenset(zip((reference.KINDS[kind] for kind in kind_of(ids)), ids.tolist(), strict=True))


def random_document(chance, lean=0, words=None):
    """`lean` shifts the words and the numbers, so that classes differ."""
    vocabulary = WORDS + WORDS[lean % 9 : lean % 9 + 3] * 2
    text = " ".join(chance.choices(vocabulary, k=chance.randrange(6) if words is None else words))
    features = {"age": chance.gauss(lean % 3, 2), "size": chance.lognormvariate(0, 1), "land": chance.choice("abc")}
    return Document(text=text or None, features={**features, "new": chance.random() < 0.3})


def random_rows(chance, classes, size):
    labels = [*range(classes)] * 2 + [int(classes * chance.random() ** 2) for _ in range(size)]
    return [(random_document(chance, label), f"class {label:02}") for label in labels]


def random_fit(chance, counts):
    """Weights that no refit would give, so that every term shows. The last class is newer than they are."""
    classes = counts.classes[:-1]
    corrected = sorted((f for f in counts.features if f[0] in reference.KINDS[:3]), key=lambda f: f[1])[::2]
    copies = np.array([chance.randrange(50) for _ in classes])
    fit = reference.Fit(
        {name: chance.gauss(0, 0.1) for name in reference.WEIGHT_NAMES},
        {c: chance.gauss(0, 1) for c in classes},
        {feature: {c: chance.gauss(0, 0.3) for c in classes} for feature in corrected},
        {kind: {c: chance.uniform(0.01, 1) for c in classes} for kind in reference.KINDS},
        Windows(classes[0], chance.randint(32, 40), 80, sorted(chance.gauss(0.5, 1) for _ in range(12)), 45),
        {c: chance.uniform(0, 6) for c in classes},
        {"see you": fitting.placeholder_shares(dict(zip(classes, copies, strict=True)))},
        {c: chance.uniform(0.1, 2) for c in classes},
        {(kind, classes[0]): chance.random() for kind in reference.KINDS[:3]},
        {(feature, classes[0]): np.float32(chance.uniform(0.2, 1)) for feature in corrected[::2]},
    )
    cells = {(id_ + text_hash(c)) % 2**64: factor for ((_, id_), c), factor in fit.cell_factors.items()}
    stored = Calibration(
        classes,
        [1] * len(classes),
        0,
        [list(by_class.values()) for by_class in fit.shares.values()],
        list(fit.weights.values()),
        list(fit.biases.values()),
        np.array([id_ for _, id_ in corrected], "<u8").tobytes(),
        np.array([list(by_class.values()) for by_class in fit.corrections.values()], "<f4").tobytes(),
        fit.windows,
        FORMULAS_VERSION,
        list(fit.limits.values()),
        list(fit.size_factors.values()),
        [stored_placeholder("see you", copies)],
        Discounts(
            {classes[0]: list(fit.total_factors.values())},
            np.array(sorted(cells), "<u8").tobytes(),
            np.array([cells[cell] for cell in sorted(cells)], "<f4").tobytes(),
        ),
    )
    return fit, stored


def as_dicts(rows):
    return [dict(enumerate(row)) for row in rows.tolist()]


def assert_scores_match(learner, counts, fit, documents):
    expected = [reference.probabilities(counts, fit, document, learner.model.spec.prior) for document in documents]
    expected = [[by_class[c] for c in counts.classes] for by_class in expected]
    np.testing.assert_allclose(learner.scores(documents).probabilities, expected, rtol=2e-4)


@pytest.fixture
def converged(monkeypatch):
    monkeypatch.setattr(regression, "_TOLERANCE", 1e-12)
    monkeypatch.setattr(regression, "_LEAST_GAIN", 1e-12)


@few_examples
@given(SEEDS, st.sampled_from([2, 3, 9, 45]), st.sampled_from(["empirical", "smoothed", "uniform"]))
def test_scores_under_any_weights(seed, classes, prior):
    chance = random.Random(seed)
    rows = random_rows(chance, classes, 60)
    rows += [(Document(text="win a prize"), rows[0][1])] * chance.randrange(30)
    learner, counts = Learner(prior=prior).learn(rows), reference.Counts(rows, tokenize)
    documents = [*(random_document(chance) for _ in range(3)), Document(text="unknown"), Document(text="see you")]
    documents.append(replace(documents[0], text="see you"))
    assert_scores_match(learner, counts, reference.Fit(), documents)
    fit, stored = random_fit(chance, counts)
    assert_scores_match(learner.apply(Delta(calibration=stored)), counts, fit, documents)


@few_examples
@given(SEEDS, st.integers(2, 3), st.booleans())
def test_scores_of_long_texts(seed, classes, lenient):
    chance = random.Random(seed)
    rows = random_rows(chance, classes, 60)
    counts = reference.Counts(rows, tokenize)
    fit, stored = random_fit(chance, counts)
    fit.windows = replace(fit.windows, tail=[log_odds / 3 - lenient for log_odds in fit.windows.tail])
    fit.weights = {name: 3 * weight for name, weight in fit.weights.items()}
    stored = replace(stored, windows=fit.windows, weights=list(fit.weights.values()))
    learner = Learner().learn(rows).apply(Delta(calibration=stored))
    assert_scores_match(learner, counts, fit, [random_document(chance, words=n) for n in (*range(8, 18), 25, 45)])


@few_examples
@given(SEEDS, st.integers(2, 4))
def test_leave_one_out_inputs(seed, classes):
    rows = random_rows(random.Random(seed), classes, 40)
    model, counts, some = Learner().learn(rows).model, reference.Counts(rows, tokenize), rows[:6]
    labels = np.array([counts.classes.index(label) for _, label in some])
    held = hold_out(model, Basis.of(model.counts), [document for document, _ in some], labels)
    for row, (document, label) in enumerate(some):
        inputs, norm = fitting.held_out_inputs(counts, document, label)
        expected = [[by_name.get(name, 0) for name in reference.WEIGHT_NAMES] for by_name in inputs.values()]
        np.testing.assert_allclose(held.inputs[row], expected, rtol=1e-4, atol=1e-5)
        assert held.scales[row] == pytest.approx(norm, rel=1e-5)
        assert held.common.sizes[row] == len(reference.common_features(counts, document.text))


@pytest.mark.parametrize("seed", range(2))
def test_a_refit_minimises_the_objective(seed, converged, monkeypatch):
    monkeypatch.setattr(regression, "_SHRINKAGES", (0.0,))  # corrections would stretch the weights
    chance = random.Random(seed)
    rows = [(replace(d, text=f"{d.text} only{n}"), label) for n, (d, label) in enumerate(random_rows(chance, 3, 30))]
    rows += [(Document(text=f"winner call free prizes {n}"), rows[0][1]) for n in range(20)]  # near-copies
    counts, sample = reference.Counts(rows, tokenize), rows[:25] + rows[-10:]
    documents, labels = zip(*sample, strict=True)
    fitted = refit.refit(Learner().learn(rows).model, documents, labels).calibration

    inputs = [fitting.held_out_inputs(counts, *row)[0] for row in sample]
    sample_weight = fitting.sample_weights(counts, sample, Counter(label for _, label in rows))
    # Adding a constant to every bias changes only the penalty, which is least where they sum to zero.
    biases = np.array([*fitted.biases, 0])
    point = np.append(fitted.weights, biases - biases.mean())

    def objective(point):
        weights = dict(zip(reference.WEIGHT_NAMES, point[:-4].tolist(), strict=True))
        biases = dict(zip([*counts.classes, reference.EXTRA_CLASS], point[-4:].tolist(), strict=True))
        return fitting.weights_objective(inputs, labels, sample_weight, weights, biases)

    steps = 1e-4 * np.vstack([np.random.default_rng(seed).normal(size=(6, len(point))), np.eye(len(point))[-6:]])
    slopes = [(objective(point + step) - objective(point - step)) / 2e-4 for step in steps]
    assert np.abs(slopes).max() < 0.02


@pytest.mark.parametrize(("seed", "effect", "kept"), [(0, 0.0, 0), (10, 0.1, 0.5), (2, 1.0, 1)])
def test_corrections_minimise_their_objective(seed, effect, kept, converged):
    chance = np.random.default_rng(seed)
    present, norms, weight = chance.random((90, 3)) < 0.4, chance.uniform(0.3, 2, 90), chance.uniform(0.5, 2, 90)
    scores = chance.normal(size=(90, 2))
    labels = (scores + chance.gumbel(size=(90, 2)) + effect * present[:, :2] * 3).argmax(axis=1)
    common = CommonFeatures()
    common.add(Tokens(np.nonzero(present)[1].astype(np.uint64) + np.uint64(1), starts_of(present.sum(axis=1))))
    parts = np.arange(90) % regression.PARTS
    _, (corrections, *cross_fitted), factor = regression.fit_corrections(common, norms, scores, labels, weight, parts)

    documents = as_dicts(scores), [np.flatnonzero(row) for row in present], norms

    def unpacked(point):
        return {f: dict(enumerate(row)) for f, row in enumerate(point[:-1].reshape(3, 2).tolist())}, point[-1]

    def best(weight):
        return minimize(lambda p: fitting.corrections_objective(*documents, labels, weight, *unpacked(p)), [0] * 7).x

    validation = np.arange(90) % 3 == 0
    corrected = fitting.corrected_scores(*documents, *unpacked(best(weight * ~validation)))
    assert fitting.kept_share(documents[0], corrected, labels, weight * validation) == kept
    found = np.append(corrections if kept else np.zeros(6), factor - 1)
    np.testing.assert_allclose(found, kept * best(weight), atol=1e-4)
    for part in range(regression.PARTS) if kept else ():
        np.testing.assert_allclose(cross_fitted[part].ravel(), kept * best(weight * (parts != part))[:-1], atol=1e-4)


@few_examples
@given(SEEDS, st.sampled_from([20, 200]), st.booleans())
def test_window_settings(seed, usual_length, is_clear):
    chance = np.random.default_rng(seed)
    lengths = chance.lognormal(np.log(usual_length), chance.random() * 1.5, 300)
    labels, scores = chance.integers(3, size=300), chance.normal(0, 4, (300, 3))
    windows = long_texts.size_windows("ham", 1, is_clear, lengths, labels, scores)
    size, longest, tail, shortest = fitting.window_settings(lengths, labels, as_dicts(scores), 1, is_clear)
    assert windows == Windows("ham", size, longest, pytest.approx(tail), shortest)


@given(SEEDS, st.integers(2, 3))
def test_the_guess_of_the_harmless_class(seed, classes):
    chance = np.random.default_rng(seed)
    labels, sizes = np.repeat(np.arange(classes), 5), chance.uniform(1, 10, classes)
    wholes, fragments = (np.eye(classes)[labels] + chance.random((len(labels), classes)) ** n for n in (6, 2))
    wholes, fragments = (p / p.sum(axis=1, keepdims=True) for p in (wholes, fragments))
    expected = fitting.harmless_class(labels, as_dicts(wholes), as_dicts(fragments), dict(enumerate(sizes)))
    assert long_texts.guess_harmless(labels, wholes, fragments, sizes) == expected


@few_examples
@given(SEEDS, st.sampled_from([0.002, 0.3]), st.booleans())
def test_limits_of_confidence(seed, rare_share, pooled):
    chance = np.random.default_rng(seed)
    labels = chance.choice(3, 1500, p=[1 - 2 * rare_share, rare_share, rare_share])
    scores, weight = chance.normal(size=(1500, 3)) + 2 * np.eye(3)[labels], chance.uniform(0.5, 2, 1500)
    best, leads = scores.argmax(axis=1), np.diff(np.sort(scores))[:, -1]
    predictions = np.column_stack((leads, best == labels, weight))
    expected = [fitting.earned_limit(predictions[pooled | (best == c)].tolist(), sum(labels != c)) for c in range(3)]
    assert confidence.fit_limits(scores, labels, weight, pooled) == pytest.approx(expected)


def test_what_a_refit_stores_for_a_placeholder():
    copies = {"class 00": 70, "class 01": 9}
    rows = random_rows(random.Random(0), 2, 40) + [(Document(text="n/a"), c) for c in Counter(copies).elements()]
    fitted, sizes = Learner().learn(rows).refit(rows).model.calibration, reference.Counts(rows, tokenize).documents
    assert [p.shares for p in fitted.placeholders] == [pytest.approx([*fitting.placeholder_shares(copies).values()])]
    assert fitted.size_factors == pytest.approx(
        [n / sizes[c] for c, n in fitting.rebalanced_sizes(sizes, copies).items()]
    )


def test_what_a_refit_stores_for_a_wave():
    chance = random.Random(0)
    rows = [(Document(text=f"{d.text} only{n}"), label) for n, (d, label) in enumerate(random_rows(chance, 2, 80))]
    wave = [(Document(text=f"dear customer, collect your free prize today {n}"), "class 01") for n in range(100)]
    learner, counts = Learner().learn(rows + wave), reference.Counts(rows + wave, tokenize)
    fitted = learner.refit(rows + wave).model.calibration
    fit = fitting.wave_discounts(rows + wave, wave, tokenize)
    fit.weights = dict(zip(reference.WEIGHT_NAMES, fitted.weights, strict=True))
    fit.biases, fit.limits = (dict(zip(counts.classes, v, strict=True)) for v in (fitted.biases, fitted.limits))
    fit.shares = counts.discounted(fit).shares()
    np.testing.assert_allclose(fitted.shares, [list(by_class.values()) for by_class in fit.shares.values()])
    learner.apply(Delta(calibration=replace(fitted, corrected=b"", corrections=b"", windows=None)))
    assert_scores_match(learner, counts, fit, [document for document, _ in rows[:8] + wave[:1]])


def test_weights_of_other_formulas_are_set_aside_until_a_refit():
    rows = random_rows(random.Random(0), 2, 60)
    documents = [document for document, _ in rows]
    learner = Learner().learn(rows).refit(rows)
    fitted = learner.scores(documents).probabilities
    assert not refit.refit_due(learner.model)

    other = replace(learner.model.calibration, formulas=FORMULAS_VERSION + 1, weights=[1.0, 2.0], corrections=b"?")
    learner.apply(Delta(calibration=other))
    assert refit.refit_due(learner.model)
    assert_scores_match(learner, reference.Counts(rows, tokenize), reference.Fit(), documents[:5])
    assert np.array_equal(learner.refit(rows).scores(documents).probabilities, fitted)


def test_a_counts_only_file_of_other_formulas_opens_and_scores(tmp_path, monkeypatch):
    classifier = Classifier()
    classifier.learn(["free prize", "win a prize", "see you", "lunch at noon"], ["spam", "spam", "ham", "ham"])
    with monkeypatch.context() as other_release:
        other_release.setattr(refit, "FORMULAS_VERSION", FORMULAS_VERSION + 1)
        classifier.save(tmp_path / "counts.snb", counts_only=True)
    loaded = Classifier.load(tmp_path / "counts.snb")
    assert loaded._ledger.model.calibration.formulas == FORMULAS_VERSION + 1
    assert [prediction.label for prediction in loaded.predict(["a prize", "see you at noon"])] == ["spam", "ham"]
