"""A survey that is shared gives what each of its users would have found alone."""

import numpy as np
import pytest

from stream_nb.ledger.refit import fit_calibration
from stream_nb.ledger.survey import survey_of
from tests.ledger.test_held_out import by_id, noise, trained, with_near_copies

MESSAGES = with_near_copies(noise(100))
WITH_FEATURES = [{**message, "features": {"desk": str(row // 100)}} for row, message in enumerate(MESSAGES)]


@pytest.mark.parametrize("messages", [MESSAGES, WITH_FEATURES])
def test_sharing_changes_neither_a_refit_nor_held_out_scores(messages):
    classifier = trained(messages)
    survey = survey_of(ledger := classifier._ledger, texts=True, groups=True)
    assert fit_calibration(ledger, survey) == fit_calibration(ledger)
    assert by_id(classifier, survey=survey) == by_id(classifier)


def test_features_tell_documents_apart_but_not_texts():
    survey = survey_of(trained(WITH_FEATURES)._ledger, texts=True, groups=True)
    assert len(np.unique(survey.texts.groups)) < 110
    assert len(np.unique(survey.groups)) == 300


def test_a_survey_is_not_used_once_the_labels_have_changed():
    classifier = trained(MESSAGES[:100], method="multinomial")
    survey = survey_of(ledger := classifier._ledger, groups=True)
    assert survey.is_current(ledger)
    classifier.learn(MESSAGES[100:])
    assert not survey.is_current(ledger)
    assert by_id(classifier, survey=survey) == by_id(classifier)
