"""`where`, `fields`, `values` and `pass_fields`, on JSON."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET

from stream_nb.errors import InvalidInput
from stream_nb.messages.decoding import Skipped
from stream_nb.messages.input_decoder import MAX_PASSED_BYTES, InputDecoder, topic_decoder
from stream_nb.messages.inputs import Labeled, Unlabeled
from stream_nb.messages.json_reader import JsonReader
from stream_nb.messages.paths import follow_path
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.settings import Input, Settings
from tests.messages.decoders import decoder_for


def records(*values):
    return ListedRecords([value if isinstance(value, bytes) else json.dumps(value).encode() for value in values])


names = st.sampled_from(["a", "b", "0", "1", "a.b", "field0"])
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)


@given(
    st.lists(st.dictionaries(names, json_values, max_size=4), max_size=4),
    st.sets(st.lists(names, min_size=1, max_size=3).map(".".join), max_size=4),
)
def test_the_generated_struct_finds_what_following_each_path_does(parsed, paths):
    expected = {path: [follow_path(record, path) for record in parsed] for path in paths}
    assert repr(JsonReader(paths)(records(*parsed)).by_path) == repr(expected)


def test_where_needs_every_path_to_have_one_of_its_values():
    decoder = decoder_for(where={"type": ["decision", "appeal"], "post": {"public": True}})
    kinds = [
        ("decision", True),
        ("appeal", True),
        ("like", True),
        ("appeal", 1),
        ("appeal", "true"),
        (["appeal"], True),
    ]
    events = [{"type": type, "post": {"public": public}, "text": "a"} for type, public in kinds]
    decoded = decoder.decode_all(records(*events, {"type": "appeal", "post": "gone"}, {}))
    assert (list(decoded.rows), decoded.errors) == ([0, 1], {})
    with pytest.raises(Skipped):
        decoder.decode(None, b"{}")


def test_only_a_record_that_might_match_can_be_invalid():
    decoder = decoder_for({"id": "@key"}, where={"type": "post"})
    like, post = {"type": "like"}, {"type": "post", "text": "a"}
    values = records({**like, "text": 5}, {**like, "x": "x" * 20_000}, like, b"{", {**post, "text": 5}, post, post)
    decoded = decoder.decode_all(ListedRecords(values.values(), [b"k", b"k", b"\xff", b"k", b"k", b"\xff", b"k"]))
    assert list(decoded.rows) == [3, 4, 5, 6]
    assert [error.split(":")[0] for error in decoded.errors.values()] == [
        "not UTF-8 JSON",
        "wrong type",
        "cannot read the key",
    ]
    assert (decoded.messages[1], decoded.messages[3]) == (Labeled("k"), Labeled("k", "a"))


def test_values_name_the_classes():
    table = {"REMOVE": "spam", "0": "ham", "true": "spam", "UNDO": ""}
    decoder = decoder_for({"label": "verdicts.0.code"}, values={"label": table})
    codes = ["REMOVE", 0, 0.0, True, ["REMOVE"], "UNDO", None, "remove", {"a": 1}]
    decoded = decoder.decode_all(records(*({"verdicts": [{"code": code}]} for code in codes), {"verdicts": []}))
    labels = [message.label for message in decoded.messages]
    assert labels == ["spam", "ham", "ham", "spam", "spam", None, None, UNSET, UNSET, UNSET]
    assert list(decoded.errors) == [7, 8]
    assert "'remove' is not listed in `values.label`" in decoded.errors[7]
    several = decoder_for({"labels": {"hate": "h", "scam": "s"}}, values={"labels": {"Y": "yes"}})
    assert several.decode(None, b'{"h": "Y"}').labels == {"hate": "yes"}


def test_a_record_goes_to_the_first_input_that_matches():
    inputs = [
        Input("t", "unlabeled", where={"type": "post", "old": True}, id_prefix="old-", fields={"text": "title"}),
        Input("t", "unlabeled", where={"type": ["post", "reply"]}, id_prefix="new-"),
    ]
    events = [{"type": "reply"}, {"type": "like"}, {"type": "post", "old": True}, {"type": "post", "text": 1}]
    values = records(*({"id": n, "text": "a", "title": "b", **event} for n, event in enumerate(events)))
    messages, errors, rows, _ = topic_decoder(inputs, Unlabeled, 1000).decode_all(values)
    assert messages == [Unlabeled("new-0", "a"), Unlabeled("old-2", "b"), Unlabeled("new-3")]
    assert (rows, list(errors)) == ([0, 2, 3], [2])


def test_paths_reach_into_keys_and_headers():
    decoder = decoder_for({"id": "@key.id", "source": "@header.ce_source"}, where={"@header.ce_type": "post"})
    headers = [("ce_type", b"post"), ("ce_source", b"ada")]
    assert decoder.decode(b'{"id": 7}', b'{"text": "a"}', headers) == Labeled(7, "a", source="ada")
    assert decoder.header_names == ["ce_source", "ce_type"]


def test_passed_fields_are_copied_as_they_are_up_to_a_limit():
    decoder = InputDecoder([Input("t", "unlabeled")], Unlabeled, 10**6, None, ["author", "forum.id", "tags"])
    long = {"id": "c", "text": "a", "tags": "x" * MAX_PASSED_BYTES}
    decoded = decoder.decode_all(records({"author": "u\n7", "forum": {"id": 3}}, {"tags": [None]}, long, b""))
    assert list(map(json.loads, decoded.passed.splitlines())) == [
        {"author": "u\n7", "forum.id": 3},
        {"tags": [None]},
        {},
        {},
    ]
    assert "`pass_fields` are over" in decoded.errors[2]


def test_a_framed_record_in_a_json_topic_names_the_setting():
    with pytest.raises(InvalidInput, match='format = "registry"'):
        decoder_for().decode(None, b"\0\0\0\0\1\2a")


@pytest.mark.parametrize(
    ("inputs", "registry", "cause"),
    [
        ([{"format": "registry"}], {}, "needs `url`"),
        ([{}, {"where": {"a": 1}}], {}, "narrower one first"),
        ([{}, {"kind": "unlabeled", "format": "registry"}], {"url": "http://localhost"}, "differ in `format`"),
        ([{"where": {"a": []}}], {}, "`where` needs"),
        ([{"topic": "stream-nb.labeled"}], {}, "two jobs"),
        ([], {"url": "https://ada:secret@localhost"}, "no username or password in it"),
        ([], {"url": "http://registry.invalid", "username": "ada", "password": "secret"}, "must be https"),
    ],
)
def test_bad_inputs_are_named(inputs, registry, cause):
    settings = {"inputs": [{"topic": "t", "kind": "labeled", **one} for one in inputs], "schema_registry": registry}
    with pytest.raises(msgspec.ValidationError, match=cause) as raised:
        msgspec.convert(settings, Settings)
    assert "secret" not in str(raised.value)


def test_a_long_batch_keeps_each_error_and_passed_field_with_its_record():
    values = [json.dumps({"kind": "ab"[n % 3 == 0], "text": n if n % 7 == 0 else "x", "n": n}) for n in range(1300)]
    decoder = decoder_for(where={"kind": "a"}, pass_fields=["n"])
    _, errors, rows, passed = decoder.decode_all(ListedRecords(list(map(str.encode, values))))
    assert list(rows) == [json.loads(own)["n"] for own in passed.splitlines()] == [n for n in range(1300) if n % 3]
    assert [rows[index] for index in sorted(errors)] == [n for n in rows if n % 7 == 0]
