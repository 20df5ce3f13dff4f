"""Working on several texts at once gives what working on each would."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.features.ignored import without_ignored_words
from stream_nb.spec import ModelSpec

texts = st.lists(st.sampled_from(["gay", "g a y", "&#103;a&#121;", "kind", "同性恋", "!"]), max_size=4).map(" ".join)


def batch_of(texts):
    return Batch([Document(text=text) for text in texts])


def test_a_phrase_does_not_reach_into_the_next_text():
    texts = ["old people are old", "people get old", "people"]
    cut = without_ignored_words(ModelSpec(ignore=("old people",)), batch_of(texts))
    assert cut.texts == ["are old", *texts[1:]]


@settings(max_examples=30)
@given(st.lists(texts, min_size=1, max_size=6))
def test_cutting_ignored_words_out_of_a_batch(texts):
    spec, texts = ModelSpec(ignore=("gay",)), [*texts, "gay" + " " * 250_000 + "kind", *texts]
    cut = without_ignored_words(spec, batch_of(texts))
    assert cut.texts == [without_ignored_words(spec, batch_of([text])).texts[0] for text in texts]
    assert all(map(np.array_equal, cut.rich("unicode"), batch_of(cut.texts).rich("unicode")))
