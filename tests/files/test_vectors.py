"""Vectors as programs write them into files, and the ids of their rows."""

import json

import numpy as np
import pandas as pd
import pytest
import xxhash

from stream_nb import Classifier
from stream_nb.errors import InvalidInput
from stream_nb.frames import as_documents

VECTOR = np.array([0.5, -0.125], np.float32)


def one_row(cell):
    return pd.DataFrame({"text": "photo", "vector": [cell], "label": "ham"})


@pytest.mark.parametrize(
    "cell",
    [
        *map(str, (VECTOR, VECTOR[None], [VECTOR], list(VECTOR), VECTOR[None].tolist(), tuple(VECTOR))),
        *map(repr, (VECTOR, VECTOR.astype(float), VECTOR[None])),
        "tensor([ 0.5000, -0.1250], device='cuda:0', grad_fn=<SelectBackward0>)",
        *("0.5,-0.125", "0.5 -0.125", "[0.5; -0.125]", "[0.5,\u00a0\u22120.125]", "[0.5, -0.125,]", "[5e-1\n -.125]"),
    ],
)
def test_a_printed_vector_is_read(read, cell):
    frame = one_row(cell)
    for content in (frame.to_csv(index=False), frame.to_json(orient="records")):
        assert read(content)[0]["vector"] == [0.5, -0.125]
    for data in (frame, frame.iloc[0]):
        assert as_documents(data)[0]["vector"] == [0.5, -0.125]


@pytest.mark.parametrize("value", [[[3, -2]], ["3", "-2.0"], "[3,-2]", "[3, -2]", str(list(np.int8([3, -2])))])
def test_lists_of_other_kinds_are_read(read, value):
    assert read(json.dumps({"vector": value, "label": "ham"}))[0]["vector"] == [3, -2]


@pytest.mark.parametrize("value", [[], [[]], [0, -0.0], [[0, 0]], ["0"], "[0. 0.]", "array([0., 0.])", "0.0 0.0"])
def test_zeros_are_no_vector_and_leave_the_id_alone(read, value):
    for content in (one_row(value).to_json(orient="records"), one_row(value).to_csv().replace("'", "")):
        assert read(content) == read("text,label\nphoto,ham")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ('"[0,5, 0,125]"', "decimal marks"),
        ('"[0,5; -0,125]"', "decimal marks"),
        ("[0.5,-0.125]", "not closed.*in quotes"),
        ("0.5,-0.125", "not a vector"),
        ('"1,234.5"', "not a vector"),
        ('"[[0.5, 1.0], [0.5, 1.0]]"', "not a vector"),
        (f'"{np.ones(1500)!r}"', "shortened"),
        (("0.125 " * 6000)[:32_767], "Excel"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_or_partial_vector_is_refused(read, cell, cause):
    with pytest.raises(InvalidInput, match=f"line 2: .*{cause}"):
        read(f"label,text,vector\nham,photo,{cell}\n")


def test_a_frame_that_was_read_from_csv_is_learned_and_scored_with_its_vectors(tmp_path):
    vectors = np.random.default_rng(0).normal([[3, 0], [0, 3]] * 20).round(3)
    frame = pd.DataFrame({"text": "photo", "vector": list(vectors), "label": ["cat", "dog"] * 20})
    frame.to_csv(tmp_path / "a.csv", index=False)
    loaded, classifier = pd.read_csv(tmp_path / "a.csv"), Classifier()
    classifier.learn(loaded)
    assert [found.label for found in classifier.predict(loaded[["text", "vector"]][:2])] == ["cat", "dog"]


def test_a_row_without_a_vector_has_the_id_of_its_text_alone(read):
    assert read("text,vector,label\nphoto,,ham")[0]["id"] == xxhash.xxh3_128_hexdigest(b'["photo",{}]') + "-1"


@pytest.mark.parametrize("scale", [1, 1e60, 1e-60])
def test_rows_of_two_files_that_share_a_caption_get_other_ids(read, scale):
    vectors = [scale, 2 * scale], [2 * scale, scale], None
    assert len({read(one_row(vector).to_csv())[0]["id"] for vector in vectors}) == 3


def test_a_vector_gives_the_same_id_in_every_format(saved, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(20, 384)).astype(np.float32) / 20
    vectors[0] = np.resize([0.254, *np.arange(1, 254, 2) / 1000], 384)  # each halfway between two stored values
    arrays = pd.DataFrame({"text": "photo", "vector": list(vectors), "label": "ham"})
    lists = arrays.assign(vector=vectors.tolist())
    arrays.to_parquet(tmp_path / "a.parquet")
    arrays.to_csv(tmp_path / "arrays.csv")
    arrays.assign(vector=arrays.vector.map(list)).to_csv(tmp_path / "scalars.csv")
    arrays.to_json(tmp_path / "a.json", orient="records")
    lists.to_csv(tmp_path / "lists.csv")
    lists.to_excel(tmp_path / "a.xlsx")
    ids = {tuple(row.message["id"] for row in saved(path.read_bytes(), name=path.name)) for path in tmp_path.iterdir()}
    assert len(ids) == 1
    assert {id[-2:] for id in ids.pop()} == {"-1"}


def test_ids_that_repeat_with_one_caption_and_other_vectors_are_refused(read):
    rows = [{"id": n % 12, "text": "photo", "vector": [20, n], "label": "ham"} for n in range(24)]
    with pytest.raises(InvalidInput, match="came earlier with another document"):
        read(json.dumps(rows))
    assert len(read(json.dumps([row | {"vector": None} for row in rows[:12]] + rows[12:]))) == 24
