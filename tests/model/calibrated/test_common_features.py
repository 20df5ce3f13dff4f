from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.arrays import starts_of
from stream_nb.features.batch import Tokens
from stream_nb.model.calibrated.common_features import CommonFeatures

TEXTS = st.lists(st.frozensets(st.integers(1, 12)), min_size=1, max_size=5)


@given(st.lists(TEXTS, min_size=1, max_size=4), st.integers(1, 14))
def test_presence_multiplies_as_a_dense_matrix_does(parts, limit):
    common, texts = CommonFeatures(), [text for part in parts for text in part]
    for part in parts:
        ids = np.array([id_ for text in part for id_ in text], np.uint64)
        common.add(Tokens(ids, starts_of([len(text) for text in part])))
    assert common.sizes.tolist() == [len(text) for text in texts]
    assert len(set(common.hashes.tolist())) == len(set(texts))

    seen = Counter(id_ for text in texts for id_ in text)
    commonest = sorted(sorted(seen, key=lambda id_: (-seen[id_], id_))[:limit])
    present = common.commonest(limit)
    assert present.ids.tolist() == commonest

    dense = np.array([[id_ in text for id_ in commonest] for text in texts], float)
    by_document, by_feature = (np.random.default_rng(0).random((size, 3)) for size in dense.shape)
    np.testing.assert_allclose(present.by_document(by_feature), dense @ by_feature)
    np.testing.assert_allclose(present.by_feature(by_document), dense.T @ by_document)
