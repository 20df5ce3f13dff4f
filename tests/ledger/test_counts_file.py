"""A counts-only file that has been edited is refused in one line."""

import base64
import gzip
import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from stream_nb import Classifier
from stream_nb.counts.delta import Delta
from stream_nb.errors import InvalidInput
from stream_nb.local.sample import moderation_sample

RELEASED = Path(__file__).parents[1] / "formats" / "1"


def lines_of(path):
    return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))


def written(path, lines):
    path.write_bytes(gzip.compress(msgspec.json.Encoder().encode_lines(lines), 1))
    return path


def with_deltas(lines, edit):
    deltas = [edit(Delta.decode(base64.b64decode(line["delta"]))) for line in lines[1:-1]]
    return [lines[0], *({"type": "counts", "delta": delta.encode()} for delta in deltas), lines[-1]]


def cells(**edits):
    return lambda d: replace(d, cells=replace(d.cells, **{k: edit(getattr(d.cells, k)) for k, edit in edits.items()}))


def calibration(**edits):
    def edited(delta):
        fitted = delta.calibration
        changes = {name: edit(getattr(fitted, name)) for name, edit in edits.items()} if fitted else {}
        return replace(delta, calibration=fitted and replace(fitted, **changes))

    return edited


def assert_refused(path):
    with pytest.raises(InvalidInput, match=r"\A.* is damaged .*; use another copy\Z"):
        Classifier.load(path)


def test_any_edit_of_a_new_file_is_refused(tmp_path):
    classifier, file = Classifier(), tmp_path / "model"
    classifier.learn(moderation_sample(50))
    classifier.save(file, counts_only=True)
    lines = lines_of(file)
    assert Classifier.load(written(file, with_deltas(lines, lambda delta: delta))).documents == classifier.documents
    assert_refused(written(file, with_deltas(lines, cells(counts=lambda counts: counts + 1))))
    assert_refused(written(file, [lines[0] | {"name": "another"}, *lines[1:]]))


IMPOSSIBLE = {
    "no such class": cells(classes=lambda classes: classes + 9),
    "negative class": cells(classes=lambda classes: classes - 1),
    "negative counts": cells(counts=lambda counts: -counts),
    "negative documents": lambda d: replace(d, documents=[-count for count in d.documents]),
    "fewer sizes": lambda d: replace(d, texts=d.texts[1:]),
    "renamed in one piece": lambda d: d if any(d.documents) else replace(d, classes=["x", *d.classes[1:]]),
    "negative variance": lambda d: replace(d, moments=[replace(moment, squares=-1) for moment in d.moments]),
    "huge sums": lambda d: replace(d, moments=[replace(m, squares=m.squares << 100_000) for m in d.moments]),
    "fewer weights": calibration(weights=lambda weights: weights[:5]),
    "no weights": calibration(weights=lambda weights: [float("nan")] * len(weights)),
    "fewer biases": calibration(biases=lambda biases: biases[1:]),
    "zero shares": calibration(shares=lambda shares: [[0.0] * len(row) for row in shares]),
    "fewer corrections": calibration(corrections=lambda corrections: corrections[4:]),
    "empty windows": calibration(windows=lambda windows: replace(windows, size=0)),
}


@pytest.mark.parametrize("edit", IMPOSSIBLE)
def test_a_released_file_is_refused_if_no_labels_could_have_given_it(tmp_path, edit):
    lines = with_deltas(lines_of(RELEASED / "calibrated/counts.snb"), IMPOSSIBLE[edit])
    assert_refused(written(tmp_path / "model", lines))


@settings(max_examples=200)
@given(st.integers(0, 2), st.integers(0, 2**16), st.integers(1, 255))
def test_a_changed_byte_in_a_released_file_never_crashes(tmp_path_factory, piece, place, flips):
    lines = lines_of(RELEASED / "counts.snb")
    data = bytearray(base64.b64decode(lines[1 + piece]["delta"]))
    data[place % len(data)] ^= flips
    lines[1 + piece]["delta"] = data
    try:
        classifier = Classifier.load(written(tmp_path_factory.getbasetemp() / "changed.snb", lines))
    except InvalidInput as error:
        assert "\n" not in str(error)  # noqa: PT017
    else:
        assert sum(classifier.predict("a prize").probabilities.values()) == pytest.approx(1, abs=1e-3)
