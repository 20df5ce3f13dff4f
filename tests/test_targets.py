"""Policies with targets, in the Python API."""

import pickle

import pytest

from stream_nb import Classifier
from tests.traffic import TARGETS, documents, precision_and_recall, truth


def trained(labels=3000, **settings):
    classifier = Classifier(**TARGETS | settings)
    classifier.learn(documents(labels, 0.3, 0, labeled=True))
    return classifier


def outcome(classifier, share, seed, count=9000):
    traffic = documents(count, share, seed)
    found = [p for start in range(0, count, 300) for p in classifier.predict(traffic[start : start + 300])]
    return precision_and_recall((p.id, p.action) for p in found[count // 2 :])


@pytest.mark.parametrize("method", ["calibrated", "multinomial"])
def test_precision_holds_through_waves_and_lulls(method):
    classifier, thresholds = trained(method=method), []
    for seed, (share, least_recall) in enumerate([(0.4, 0.9), (0.05, 0.7), (0.005, 0), (0.4, 0.9)], 1):
        precision, recall = outcome(classifier, share, seed)
        assert (precision >= 0.9, recall >= least_recall) == (True, True), (share, precision, recall)
        thresholds.append(classifier.policy_status().block_threshold)
    assert max(thresholds[0], thresholds[3]) < thresholds[1]
    assert thresholds[2] is None


def test_too_few_labels_block_nothing_and_status_says_how_many_more():
    classifier = trained(400)
    assert classifier.policy_status().labels_needed.keys() == {"ham"}
    assert classifier.policy_status().labels_needed_basis == "assumed_traffic"
    found = classifier.predict(documents(5000, 0.05, 1))
    assert {(p.action, p.risk >= 0.5) for p in found} == {("allow", False), ("review", True)}
    status = classifier.policy_status()
    assert (status.state, status.block_threshold, status.labels_needed_basis) == ("needs_labels", None, "evidence")
    assert f"about {status.labels_needed['ham']:,} more ham labels" in status.note
    classifier.learn(documents(2 * status.labels_needed["ham"], 0, 2, labeled=True))
    assert outcome(classifier, 0.05, 3)[1] > 0.5


def test_where_no_number_of_labels_follows_status_says_that_it_only_doubles_them():
    classifier = trained(method="multinomial")
    classifier.predict(documents(5000, 0, 1))
    status = classifier.policy_status()
    assert (status.labels_needed.keys(), status.labels_needed_basis) == ({"ham", "spam"}, "doubling")


def test_review_recall_reviews_everything_until_it_has_the_labels():
    classifier = Classifier(harmless="ham", policy={"review_recall": 0.95})
    assert classifier.predict("w200").action == "review"
    classifier.learn(documents(100, 0.3, 0, labeled=True))
    assert {p.action for p in classifier.predict(documents(100, 0.3, 1))} == {"review"}
    assert classifier.policy_status().labels_needed == {"spam": 59 - classifier.documents["spam"]}
    classifier.learn(documents(3000, 0.3, 2, labeled=True))
    found = classifier.predict(documents(5000, 0.3, 3))
    caught = {name: [p.action == "review" for p in found if truth(p.id) == name] for name in ("ham", "spam")}
    assert sum(caught["spam"]) >= 0.95 * len(caught["spam"])
    assert sum(caught["ham"]) < 0.05 * len(caught["ham"])


def test_a_new_harmful_class_leaves_blocks_as_they_were():
    classifier = trained()
    before = outcome(classifier, 0.4, 1)
    classifier.learn(documents(10, 1, 2, harmful="scam", labeled=True))
    assert outcome(classifier, 0.4, 1) == pytest.approx(before, abs=0.02)


def test_audits_that_show_a_miss_stop_the_blocks():
    classifier = trained(30_000, method="multinomial")  # so many that the audits' labels change little else
    found = classifier.predict(documents(1500, 0.4, 1))
    audited = [p for p in found if p.audit]
    classifier.learn([{"id": p.id, "text": "", "label": truth(p.id)} for p in audited])
    status = classifier.policy_status()
    assert status.audited_blocks.labels == sum(p.action == "block" for p in audited)
    assert status.audited_blocks.low < status.audited_blocks.share <= status.audited_blocks.high
    assert (status.state, status.audited_allows.share < 0.05) == ("blocking", True)

    classifier.learn([{"id": p.id, "text": "", "label": "ham"} for p in audited])
    assert (classifier.policy_status().state, classifier.policy_status().raised_by_audit) == ("audit_missed", True)
    assert {p.action for p in classifier.predict(documents(500, 0.4, 2)) if p.risk > 0.5} == {"review"}


def test_forgetting_the_labels_ends_the_blocks_at_once():
    classifier = trained(20)
    classifier.learn([{**message, "source": "vendor"} for message in documents(3000, 0.3, 1, labeled=True)])
    assert outcome(classifier, 0.1, 2, 3000)[1] > 0.7
    classifier.forget(source="vendor")
    assert "block" not in {p.action for p in classifier.predict(documents(10, 1, 3))}


@pytest.mark.parametrize("counts_only", [False, True])
def test_a_saved_or_pickled_classifier_blocks_too(tmp_path, counts_only):
    classifier = trained()
    classifier.save(tmp_path / "model.snb", counts_only=counts_only)
    assert outcome(Classifier.load(tmp_path / "model.snb"), 0.4, 1, 2000)[1] > 0.9
    outcome(classifier, 0.4, 1, 2000)
    assert pickle.loads(pickle.dumps(classifier)).policy_status() == classifier.policy_status()


def test_a_first_document_is_no_evidence_of_a_wave():
    classifier = trained(method="multinomial")
    harmful = documents(50, 1, 1)
    assert classifier.predict(harmful[0]).action == "review"
    assert classifier.policy_status().state == "needs_traffic"
    assert "block" in {p.action for p in classifier.predict(harmful[1:])}


def test_long_texts_go_by_the_named_harmless_class():
    for harmless in ("ham", "spam"):
        classifier = trained(300, harmless=harmless, policy=None)
        classifier.predict("w200")
        assert classifier._ledger.model.calibration.windows.harmless == harmless
