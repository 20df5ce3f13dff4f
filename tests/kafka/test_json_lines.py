"""Vectors that are packed while records are joined must be read as each record would be alone."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from stream_nb.features.vectors.packing import pack_vector
from stream_nb.kafka.records import PartitionFetch, read_runs
from stream_nb.messages.raw_records import ListedRecords
from tests.messages.decoders import decoder_for

LONG = json.dumps(np.random.default_rng(0).normal(0, 0.05, 40).astype(np.float32).tolist())
DECODERS = {
    "native": decoder_for(),
    "mapped": decoder_for({"text": "body"}),
    "nested": decoder_for({"vector": "meta.vector"}),
    "passed": decoder_for({"text": "body"}, pass_fields=["vector"]),
    "parent passed": decoder_for({"vector": "meta.vector"}, pass_fields=["meta"]),
    "sibling passed": decoder_for({"text": "body"}, pass_fields=["meta"]),
    "item read": decoder_for({"features": {"first": "vector.0"}}),
}


def fetched(values):
    """Return the values as a worker gets them. The record that ends the buffer, which is read otherwise, is extra."""
    place = {"topic": "t", "partition": 0, "timestamp": 1, "key": None, "headers": []}
    listed = [SimpleNamespace(**place, offset=n, value=value) for n, value in enumerate([*values, bytes(99)])]
    return read_runs([PartitionFetch.of(listed)])[0].part(0, len(values))


def meaning(decoded):
    messages = [(replace(m, vector=None), m.has_vector, pack_vector(m.vector)) for m in decoded.messages]
    return messages, decoded.errors, list(decoded.rows), decoded.passed


@pytest.mark.parametrize("name", ["native", "mapped", "nested"])
def test_a_vector_is_packed_before_the_record_is_parsed(name):
    fields = f'"vector" :\n{LONG}' if name != "nested" else f'"meta":{{"vector":{LONG}}}'
    records = fetched([f'{{"tags":[1],{fields},"id":"a"}}'.encode()])
    records.decode(DECODERS[name])  # an input's decoder reads records one by one when it first meets a field
    (message,) = records.decode(DECODERS[name]).messages
    assert (message.id, message.vector) == ("a", pack_vector(json.loads(LONG)))


odd_numbers = st.sampled_from(
    ["01", "1.", ".5", "+1", "-", "1e", "1e+", "1e999", "0.5e-3", "", "NaN", "1 2", "\f1", "[1]"]
)
numbers = odd_numbers | st.floats(allow_nan=False).map(repr) | st.from_regex(r"-?\d{1,3}\.\d{1,40}", fullmatch=True)
vectors = st.sampled_from([LONG, f"{LONG}.0", f"{LONG}5", LONG[:-1], "[]", "[1]", "null"])
vectors |= numbers.map(lambda last: f"{LONG[:-1]},{last}]") | numbers.map(lambda first: f"[{first} ,{LONG[1:]}")
layouts = st.sampled_from(
    ['"vector":%s', '"meta":{"vector":%s}', '"features":{"vector":%s}', '"labels":{"vector":%s}', r'"a\"vector":%s']
) | st.sampled_from([r'"text":"\"vector\":%s"', '"text":""vector":%s"', '"myvector":%s', '"meta.vector":%s'])
values = st.lists(st.builds(str.__mod__, layouts, vectors), max_size=3).map(lambda own: f"{{{','.join(own)}}}".encode())


@pytest.mark.parametrize("name", DECODERS)
@settings(max_examples=120)
@given(st.lists(values, min_size=1, max_size=2))
@example([f'{{"meta":{{"vector":{LONG}}},"vector":[1,2]}}'.encode()])
@example([f'{{"vector":{LONG},"vector":[1,2]}}'.encode()])
@example([f'{{"vector":{LONG},"meta":{{"vector":{LONG}}}}}'.encode()])
@example([f'{{"vector":{LONG[:-1]}}}'.encode(), b'{"a":[1]}'])
@example([b'{"vector":[%b1]}' % (b"1," * n) for n in (4095, 4096)])
def test_records_mean_the_same_together_as_alone(name, values):
    decoder = DECODERS[name]
    assert meaning(fetched(values).decode(decoder)) == meaning(decoder.decode_all(ListedRecords(values)))
