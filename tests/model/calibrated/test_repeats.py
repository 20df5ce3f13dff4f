"""Labels that come several to a text give about the model that one label for each text gives."""

import numpy as np
import pytest

from stream_nb import Classifier
from stream_nb.documents import Document
from stream_nb.ledger.survey import survey_of
from stream_nb.model.calibrated.repeats import find_repeats, suggests_repeats
from tests.model.calibrated.test_calibration import TEST, TRAIN

NOISY = [
    (text, label if row % 12 else {"ham": "spam", "spam": "ham"}[label]) for row, (text, label) in enumerate(TRAIN)
]


def log_loss_after(rows):
    classifier = Classifier()
    classifier.learn([{"id": row, "text": text, "label": label} for row, (text, label) in enumerate(rows)])
    classes, probabilities, _ = classifier.scores([text for text, _ in TEST])
    return -np.log(probabilities[np.arange(len(TEST)), [classes.index(label) for _, label in TEST]]).mean()


def repeats_in(rows, sample=None, step=1):
    classifier = Classifier(method="multinomial")
    classifier.learn([{"id": row, "text": text, "label": label} for row, (text, label) in enumerate(rows)][::step])
    documents = [Document(text=text) for text, _ in sample or rows]
    if not suggests_repeats(documents, len(rows), "unicode"):
        return {}
    return find_repeats(documents, survey_of(classifier._ledger, texts=True).texts)


@pytest.mark.parametrize("endings", [("", ""), ("", "", ""), ("", " thanks", " please")])
def test_repeating_every_label_does_not_spoil_the_model(endings):
    repeated = [(text + ending, label) for text, label in NOISY for ending in endings]
    assert log_loss_after(repeated) < 1.15 * log_loss_after(NOISY)


def test_copies_are_found_outside_the_sample_in_any_order_and_as_they_are_counted():
    rows = [(text, label) for text, _ in TRAIN[:200] for label in ["Spam"] * 6 + ["ham"]]
    found = repeats_in(rows, rows[:300])
    assert found == repeats_in(rows, rows[:300], step=-1)
    assert [repeat.counted for repeat in found.values()] == [{"spam": 4, "ham": 1}] * 43


@pytest.mark.parametrize("rows", [TRAIN + TRAIN[:100], TRAIN[:20] * 10, TRAIN[:60] * 40])
def test_a_few_copies_templates_and_waves_are_no_repeats(rows):
    assert repeats_in(rows) == {}
