"""Reading messages and settings."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_nb.errors import InvalidInput
from stream_nb.messages.decoding import MAX_NESTING, JsonDecoder
from stream_nb.messages.inputs import Labeled, Unlabeled
from stream_nb.messages.labeling import Arrival, Labeling
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.settings import load_settings
from tests.messages.decoders import decoder_for

NOW = 1_800_000_000_000


def claims(message, paths=None, key=None):
    decoded = decoder_for(paths).decode(key, json.dumps(message).encode())
    labeling = Labeling("default")
    labeling.add([decoded], Arrival(["log"], np.array([[0, 0, 0, NOW]]), str))
    if labeling.errors:
        raise InvalidInput(labeling.errors[0])
    return {label_key: labeling.claims(label_key)[1][0] for label_key in labeling.label_keys(0)}


@pytest.mark.parametrize(("label", "name"), [(" Spam ", "Spam"), (3, "3"), (True, "true"), (None, None)])
def test_class_names(label, name):
    assert claims({"text": "a", "label": label})["default"].label == name


@pytest.mark.parametrize("time", ["2027-01-15T08:00:00Z", "2027-01-15T09:00:00+01:00", NOW, None])
def test_times(time):
    assert claims({"text": "a", "label": "x", "time": time})["default"].time == NOW


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"time": "2027-01-15T08:00:00"}, "no zone"),
        ({"time": NOW // 1000}, "milliseconds"),
        ({"time": NOW + 300_001}, "5 minutes"),
        ({"label": 1.5}, "wrong type"),
        ({"label": ""}, "empty"),
        ({"labels": {"default": "y"}}, "disagree"),
        ({"text": None}, "nothing to label"),
        ({"features": {"n": 1e200}}, "finite"),
        ({"features": {"n": float("nan")}}, "JSON"),
        ({"id": "x" * 3000}, "length"),
    ],
)
def test_refusals_name_their_cause(fields, cause):
    with pytest.raises(InvalidInput, match=cause):
        claims({"text": "a", "label": "x", **fields})


def test_labels_that_python_takes_for_equal_are_other_classes():
    messages = [Labeled(text="a", label=label) for label in (1, True, 0, False, "1", " ")]
    labeling = Labeling("default")
    for some in (messages[:4], messages[4:]):
        labeling.add(some, Arrival(["log"] * len(some), np.full((len(some), 4), NOW), str))
    assert (labeling.claims("default")[1].labels, list(labeling.errors)) == (["1", "true", "0", "false", "1"], [5])


def test_foreign_fields():
    paths = {"id": "@key", "text": ["title", "body.text"], "labels": {"hate": "flags.h", "scam": "flags.s"}, "time": ""}
    message = {"title": None, "body": {"text": "hello"}, "flags": {"h": False}, "time": "noon", "source": 7}
    ((label_key, claim),) = claims(message, paths, b"k").items()
    assert (label_key, claim.label, claim.text, claim.source, claim.time) == ("hate", "false", "hello", "7", NOW)


@pytest.mark.parametrize("depth", [MAX_NESTING - 1, MAX_NESTING, 100_000])
def test_nesting_has_one_limit_and_brackets_in_text_are_text(depth):
    value = b'{"text": "%b", "x": %b%b}' % (b'[\\"' * 1000, b"[" * depth, b"]" * depth)
    assert bool(JsonDecoder(Unlabeled, 10**6).decode_all(ListedRecords([value])).errors) == (depth >= MAX_NESTING)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(Labeled.__struct_fields__), inner),
    max_leaves=8,
)


@given(st.lists(st.binary(max_size=20) | json_values.map(lambda value: json.dumps(value).encode()), max_size=5))
def test_a_record_never_affects_its_neighbours(values):
    for decoder in (JsonDecoder(Labeled, 10_000), decoder_for({"text": ["text", "labels.text"]})):
        messages, errors, *_ = decoder.decode_all(ListedRecords(values))
        for index, value in enumerate(values):
            assert decoder.decode_all(ListedRecords([value]))[:2] == (
                [messages[index]],
                {0: errors[index]} if index in errors else {},
            )


def test_variables_override_the_file(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text('\ufeffpartitions = 2\r\n[models.Trial]\r\nalpha = 0\r\n[topics]\r\ndead-letters = "bad"\r\n')
    variables = {"PARTITIONS": "5", "NAME": "007", "MODELS__TRIAL__METHOD": "bernoulli", "PASS_HEADERS": '["a"]'}
    settings = load_settings(None, {f"STREAM_NB_{k}": v for k, v in {**variables, "CONFIG": str(file)}.items()})
    assert (settings.partitions, settings.topic("labeled"), settings.topic("dead-letters")) == (5, "007.labeled", "bad")
    assert (settings.models["Trial"].method, settings.models["Trial"].alpha) == ("bernoulli", 0)
    assert (settings.pass_headers, settings.ranks) == (("a",), {"file": -1})


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("brokres = 'x'", "brokres"),
        ("[models.a]\nmethod = 'forest'", "forest"),
        ("[models.a]\nwindow = 'soon'", "soon"),
        ("[models.a]\nclasses = ['ham']\npolicy = { block = { spam = 0.9 } }", "spam"),
        ("[topics]\npredictions = 'stream-nb.unlabeled'", "two jobs"),
        ("name = ", "TOML"),
        ("brokers = 'kafka:abc'", "HOST:PORT"),
    ],
)
def test_bad_settings_are_named(tmp_path, toml, cause):
    (tmp_path / "settings.toml").write_text(toml)
    with pytest.raises(InvalidInput, match=cause):
        load_settings(tmp_path / "settings.toml", {})


@pytest.mark.parametrize("secret", ["{abc", "[abc", "[1]", "{}"])
def test_a_string_in_a_variable_may_begin_with_a_bracket(secret):
    oauth = {"SASL_MECHANISM": "OAUTHBEARER", "TOKEN_URL": "https://login.example.com/t"}
    oauth |= dict.fromkeys(["CLIENT_ID", "CLIENT_SECRET", "SCOPE"], secret)
    variables = {"TOKEN": secret, "BROKERS": "[::1]:9092", **{f"KAFKA__{key}": value for key, value in oauth.items()}}
    variables |= {"SCHEMA_REGISTRY__USERNAME": secret, "SCHEMA_REGISTRY__PASSWORD": secret}
    settings = load_settings(None, {f"STREAM_NB_{key}": value for key, value in variables.items()})
    kafka, registry = settings.kafka, settings.schema_registry
    assert {settings.token, kafka.client_id, kafka.client_secret, kafka.scope} == {secret}
    assert (registry.username, registry.password, settings.brokers) == (secret, secret, "[::1]:9092")


def test_an_unknown_variable_is_named():
    with pytest.raises(InvalidInput, match="STREAM_NB_BROKRES"):
        load_settings(None, {"STREAM_NB_BROKRES": "x"})
