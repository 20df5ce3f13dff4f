"""Parquet, Excel and JSON arrays, paths into nested fields, and the formats that are not read."""

import bz2
import gzip
import io
import json
import pickle
import zipfile
from datetime import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from click.testing import CliRunner

from stream_nb.cli.main import cli
from stream_nb.errors import InvalidInput
from stream_nb.files.options import FileOptions
from stream_nb.files.reader import DocumentFile
from stream_nb.local.sample import moderation_sample

NESTED = [
    {"post": {"id": 1, "body": "hi", "by": {"age": 3}}, "verdicts": [{"code": "ham"}, {"code": "spam"}]},
    {"post": {"id": 2, "body": "undecided", "by": {"age": 4}}, "verdicts": []},
    {"post": {"id": 3, "body": "win", "by": None}, "verdicts": [{"code": "spam"}]},
]
HEADER_AND_ROW = [["text", "label"], ["hi", "ham"]]


def near(number):
    """Sums are taken in the order of salted hash tables, so two runs differ in their last digits."""
    return pytest.approx(float(number), abs=1e-5)


def parquet(table):
    output = io.BytesIO()
    pq.write_table(table, output)
    return output.getvalue()


def workbook(corner=(0, 0), **sheets):
    output = io.BytesIO()
    with xlsxwriter.Workbook(output) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
    return output.getvalue()


def zipped():
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        archive.writestr("a.csv", "text,label\na,b\n")
    return output.getvalue()


def test_a_corpus_gives_the_same_evaluation_in_every_format(tmp_path):
    sample = list(moderation_sample(200))
    frame = pd.DataFrame(
        {
            "id": range(200),
            "text": ["42", "two\r\nlines", *(message["text"] for message in sample[2:])],
            "length": [None if row % 9 == 0 else len(message["text"]) / 8 for row, message in enumerate(sample)],
            "linked": ["http" in message["text"] for message in sample],
            "land": ["DE", "NA", None, "FR"] * 50,
            "label": [None if row == 7 else int(message["label"] == "spam") for row, message in enumerate(sample)],
        }
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.set_axis([f"r{row}" for row in range(200)]).to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False, engine="xlsxwriter")
    frame.to_json(tmp_path / "a.json", orient="records", indent=2)
    results = []
    for path in sorted(tmp_path.iterdir()):
        arguments = ["evaluate", str(path), "--json", "--feature-columns", "rest"]
        results.append(CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout)
    expected = json.loads(results[0], parse_float=near)
    assert expected["skipped"] == {"no_label": 1}
    assert expected["models"]["default"]["classes"].keys() == {"0", "1"}
    assert list(map(json.loads, results)) == [expected] * 4


@pytest.mark.parametrize(
    "content", [json.dumps(NESTED), "\n".join(map(json.dumps, NESTED)), parquet(pa.Table.from_pylist(NESTED))]
)
def test_dotted_paths_reach_into_objects_and_lists(read, content):
    paths = {"id_column": "post.id", "text_column": "post.body", "label_column": "verdicts.0.code"}
    assert read(content, **paths, feature_columns="post.by.age") == [
        {"id": "1", "text": "hi", "features": {"post.by.age": 3}, "label": "ham"},
        {"id": "3", "text": "win", "features": {"post.by.age": None}, "label": "spam"},
    ]
    with pytest.raises(InvalidInput, match=r"no row with a field at 'post\.by\.agee'"):
        read(content, **paths, feature_columns="post.by.agee")
    with pytest.raises(InvalidInput, match="with dots"):
        read(content)


def test_parquet_types_are_read_as_json_would_have_them(read):
    columns = {
        "id": pa.array([2**63 + 1], pa.uint64()),
        "text": pa.array([b"caf\xc3\xa9"]),
        "label": pa.array(["ham"]).dictionary_encode(),
        "single": pa.array([0.1], pa.float32()),
        "gap": pa.array([float("nan")]),
        "price": pa.array([Decimal("1.50")]),
        "day": pa.array([datetime(2030, 1, 31).date()]),
    }
    features = {"single": 0.1, "gap": None, "price": 1.5, "day": "2030-01-31"}
    expected = [{"id": str(2**63 + 1), "text": "café", "label": "ham", "features": features}]
    assert read(gzip.compress(parquet(pa.table(columns))), feature_columns="rest") == expected


def test_the_sheet_with_documents_is_found(read):
    clean = read("text,label\nhi,ham\n")
    assert read(workbook((3, 2), notes=[["Read me"]], empty=[], data=[["Export"], [], *HEADER_AND_ROW])) == clean
    several = workbook(train=[["text", "label"], ["a", "b"]], test=HEADER_AND_ROW)
    assert read(several, sheet="Test") == read(several, sheet="2") == clean


@pytest.mark.parametrize(
    ("content", "options", "error"),
    [
        (workbook(a=HEADER_AND_ROW, b=HEADER_AND_ROW), {}, r"several sheets \('a', 'b'\); choose one with --sheet"),
        (workbook(a=HEADER_AND_ROW), {"sheet": "b"}, "has no sheet 'b'"),
        (workbook(a=[]), {}, "has no rows"),
        (workbook((4, 1), a=[["id", "text", "label"], [570306133677760513, "a", "b"]]), {}, "row 6: .* lost digits"),
        (workbook(a=HEADER_AND_ROW)[:-50], {"name": "cut.xlsx"}, "cannot be read as an Excel workbook"),
        (parquet(pa.table({"text": ["a"], "label": ["b"]}))[:-9], {}, "cannot be read as Parquet"),
        (parquet(pa.table({"text": ["a", "b"], "label": [1, 0.5]})), {}, "row 2: .* looks like a score"),
        (parquet(pa.table({"words": ["a"], "label": ["b"]})), {}, "found no text.*'words'"),
        (parquet(pa.table({"words": ["a"]})), {}, "found no text.*'words'"),
        ('[{"text": "a", "label": "b"}, 3]', {}, "item 2: Expected `object`"),
        ('[{"text": "a", "label": "b"},', {}, "is not a valid JSON array"),
        ("[]", {}, "has no rows"),
        ('{"data": [{"text": "a", "label": "b"}]}', {}, "if 'data' lists the rows"),
        ('{"text": {"0": "a"}, "label": {"0": "b"}}', {}, 'orient="records"'),
        ("__label__spam win, now\n__label__ham hi\n", {}, "fastText lines.*--no-header"),
        ("__label__spam win, now\n", {"no_header": True, "label_column": "1", "text_column": "2"}, "fastText"),
        (b"Received: from a\n\tby b\nSubject: caf\xe9\n\nhi\n", {}, "is mail .*CSV"),
        ("From ann@example.com Mon Jan 1\r\nTo: bo@example.com\r\nSubject: hi\r\n\r\nhi\r\n", {}, "is mail"),
        (zipped(), {}, "is a zip archive.*unpack"),
        (bz2.compress(b"text,label\na,b\n"), {}, "bzip2.*unpack"),
        (pickle.dumps([1]), {}, "pickle"),
        ("<?xml version='1.0'?><a/>", {}, "XML"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_way_on(read, content, options, error):
    with pytest.raises(InvalidInput, match=error):
        read(content, **options)


def test_a_folder_is_named_as_one(tmp_path):
    with pytest.raises(InvalidInput, match=r"is a folder.*for each class.*CSV"):
        list(DocumentFile(str(tmp_path), FileOptions(), labeled=True))
