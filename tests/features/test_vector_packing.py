import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from stream_nb.documents import unpack_vector
from stream_nb.features.vectors.packing import pack_vector

numbers = st.lists(st.floats(-1e300, 1e300, allow_subnormal=False) | st.integers(-(10**25), 10**25), min_size=1)
values = st.recursive(st.none() | st.booleans() | st.text() | st.floats(-9, 9), lambda inner: st.lists(inner))


@given(numbers, st.sampled_from([{}, {"indent": 2}, {"separators": (",", ":")}]), st.booleans())
def test_json_text_a_list_and_an_array_give_the_scaled_numbers(vector, style, capitals):
    exact = np.array(vector, float) / (max(map(abs, map(float, vector))) or 1) * 127
    text = json.dumps(vector, **style)
    for value in (vector, np.array(vector, float), Raw((text.upper() if capitals else text).encode())):
        assert abs(unpack_vector(pack_vector(value)) - exact).max() <= 0.5 + 1e-9


@given(numbers)
def test_a_stored_vector_that_is_sent_again_is_stored_the_same(vector):
    packed = pack_vector(vector)
    assert pack_vector(unpack_vector(packed)) == pack_vector(Raw(json.dumps(unpack_vector(packed)).encode())) == packed


@given(values | st.dictionaries(st.text(), values))
def test_only_a_flat_list_of_numbers_is_a_vector(value):
    is_vector = type(value) is list and bool(value) and all(type(number) is float for number in value)
    assert (pack_vector(value) is not None) == is_vector
    assert (pack_vector(Raw(json.dumps(value).encode())) is not None) == is_vector


@pytest.mark.parametrize(
    "value", [[1, np.nan], [np.inf], [0.5] * 4097, Raw(b"[1e999]"), Raw(b"[%b1]" % (b"1," * 4096))]
)
def test_numbers_that_are_not_finite_or_too_many_are_no_vector(value):
    assert pack_vector(value) is None
    assert len(pack_vector(Raw(b"[%b1]" % (b"1," * 4095)))) == 4096


@given(st.floats(1e-6, 9), st.sampled_from([1, 3, 63, 125, 127]))
def test_a_number_halfway_between_two_bytes_is_packed_alike_from_text(scale, odd):
    vector = [scale, scale * odd / 254]
    assert pack_vector(Raw(json.dumps(vector).encode())) == pack_vector(vector)
