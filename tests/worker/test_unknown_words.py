import pytest

from stream_nb import Classifier
from stream_nb.worker import unknown_words
from stream_nb.worker.unknown_words import UnknownWords


@pytest.mark.parametrize("method", ["calibrated", "multinomial", "bernoulli"])
def test_the_share_is_of_the_words_in_the_window(method, monkeypatch):
    classifier, words = Classifier(method=method), UnknownWords()
    classifier.learn(["free prize now", "see you now"], ["spam", "ham"])
    models = {"m": classifier._ledger.model}
    words.sample([None, ""])
    assert words.measure(models) == {}
    words.sample(["FREE crypto now", None, "see"])
    assert words.measure(models) == words.measure(models) == {"m": 1 / 4}
    words.sample(["quite new words here"])
    assert words.measure(models) == {"m": 5 / 8}
    monkeypatch.setattr(unknown_words, "WINDOW_SECONDS", 0)
    assert words.measure(models) == {}
