from stream_nb import Classifier
from stream_nb.documents import Document
from stream_nb.model import top_features


class Interrupting:
    """A lock that runs `between` whenever it is let go, as another thread could."""

    def __init__(self, between):
        self.between, self.depth, self.holds = between, 0, 0

    def __enter__(self):
        self.depth += 1

    def __exit__(self, *_):
        self.depth -= 1
        if not self.depth:
            self.holds += 1
            self.depth += 1
            self.between(self.holds)
            self.depth -= 1


def test_ranking_lets_go_of_the_lock_and_survives_a_new_class(monkeypatch):
    texts = {name: " ".join(f"{name}{'x' * (n % 20)}{'y' * (n // 20)}" for n in range(300)) for name in ("b", "c", "a")}
    classifier, documents = (
        Classifier(method="multinomial", tokenizer="whitespace"),
        [Document(text=text) for text in texts.values()],
    )
    classifier.learn([{"text": texts[name], "label": name} for name in "bc"])
    model = classifier._ledger.model
    lock = Interrupting(lambda holds: holds == 3 and classifier.learn([{"text": texts["a"], "label": "a"}]))
    with monkeypatch.context() as patch:
        patch.setattr(model, "lock", lock)
        patch.setattr(top_features, "_SCAN_CELLS", 50)
        interrupted = top_features.top_features(model, documents, 5)
    assert lock.holds > 10
    assert list(interrupted) == ["a", "b", "c"]
    assert interrupted == top_features.top_features(model, documents, 5)
