import copy
import pickle

import pytest

from stream_nb import Classifier
from stream_nb.local.sample import moderation_sample


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))])
def test_a_copy_answers_alike_and_then_goes_its_own_way(duplicate):
    sample = list(moderation_sample(130))
    original = Classifier(name="forum", sources={"ada": 5}, listed_classes=2)
    ids = original.learn(sample[:100])
    before, documents = original.scores(sample).probabilities, original.documents
    twin = duplicate(original)
    assert twin.scores(sample).probabilities == pytest.approx(before, abs=1e-5)
    assert (twin.name, twin.predict("a").version) == ("forum", original.predict("a").version)

    twin.learn(sample[100:])
    assert twin.forget(ids[:10]) == 10
    assert sum(twin.documents.values()) == 120
    assert original.documents == documents
    assert (original.scores(sample).probabilities == before).all()

    original.learn(sample[100:])
    original.forget(ids[:10])
    assert twin.scores(sample).probabilities == pytest.approx(original.scores(sample).probabilities, abs=1e-4)
