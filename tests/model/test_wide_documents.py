"""Many feature values among many classes are scored in blocks, with the same result."""

import numpy as np
import pytest

from stream_nb import Classifier
from stream_nb.counts import moments


@pytest.mark.parametrize("method", ["calibrated", "gaussian"])
def test_blocks_change_no_result_and_bound_the_summaries(method, monkeypatch):
    chance = np.random.default_rng(0)
    labels = [f"class {n % 5}" for n in range(60)]
    documents = [
        {"features": {"kind": label, **{f"f{n}": chance.normal(int(label[-1]), 9) for n in range(30)}}}
        for label in labels
    ]

    def results():
        classifier = Classifier(method=method)
        classifier.learn(documents, labels)
        return [classifier.explain(document) for document in documents[:5]]

    whole, sizes, summarise = results(), [], moments.MomentTable.summaries
    monkeypatch.setattr(moments, "_BLOCK_SCORES", 35)
    monkeypatch.setattr(
        moments.MomentTable, "summaries", lambda *given: sizes.append(len(given[1])) or summarise(*given)
    )
    for expected, found in zip(whole, results(), strict=True):
        assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
        assert [one.weight for one in found.evidence] == pytest.approx([e.weight for e in expected.evidence], abs=1e-2)
    assert max(sizes) == 8
