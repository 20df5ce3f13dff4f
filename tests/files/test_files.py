import csv
import gzip
import io
import json
import os
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stream_nb.errors import InvalidInput
from stream_nb.files.options import FileOptions
from stream_nb.files.reader import DocumentFile

CLEAN = 'text,label\n"hi, you",ham\nwin; now,spam\nwin; now,ham\n'


def texts(messages):
    return [message["text"] for message in messages]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        "Export of Monday, by Ann\n\n" + CLEAN,
        CLEAN + "text,label\n",
        gzip.compress(CLEAN.encode(), mtime=0),
        'sep=;\nMessage;CLASS\nhi, you;ham\n"win; now";spam\n"win; now";ham',
        'label, text\nham, "hi, you"\nspam, win; now\nham, win; now\n',
        "label\ttext\nham\thi, you\nspam\twin; now\nham\twin; now\n",
        '"text"\t"label"\n"hi, you"\t"ham"\n"win; now"\t"spam"\n"win; now"\t"ham"\n',
        "label,text,,\nham,hi, you,\nspam,win; now,,\nham,win; now,,\n",
        '{"Body":"hi, you","class":"ham"}\n\n{"Body":"win; now","class":"spam"}\n{"Body":"win; now","class":"ham"}',
    ],
)
def test_other_ways_of_saving_a_file_give_the_same_messages_and_ids(read, content):
    assert texts(read(CLEAN)) == ["hi, you", "win; now", "win; now"]
    assert read(content) == read(CLEAN)


@settings(max_examples=60)
@given(
    written=st.lists(st.text('a ,;|"\t\né', min_size=1, max_size=8).map("x{}x".format), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, written, delimiter, quoting):
    # Where each line of a cell has a whole row's tabs, the file is just as well unquoted TSV.
    ambiguous = any(
        {line.count("\t") for line in f"0\t{text}\tham".split("\n") if line.strip()} == {2} and "\n" in text
        for text in written
    )
    assume(not (ambiguous and delimiter == "\t" and quoting == csv.QUOTE_MINIMAL))
    path = tmp_path_factory.mktemp("table") / "data"
    with path.open("w", newline="", encoding="utf-8") as output:
        rows = [("id", "text", "label"), *((number, text, "ham") for number, text in enumerate(written))]
        csv.writer(output, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert texts(row.message for row in DocumentFile(str(path), FileOptions(), labeled=True)) == written


@pytest.mark.parametrize("written", [['"open', "middle", 'shut"'], ['"Hi" she said', "b"], ['"Hi"', 'a 5" nail']])
def test_quotes_in_unquoted_tsv_are_text(read, written):
    assert texts(read("label\ttext\n" + "".join(f"ham\t{text}\n" for text in written))) == written


@pytest.mark.parametrize("bare", ['a 5" nail', '"Hi" she said', '"open', 'shut"'])
@pytest.mark.parametrize("template", ["{label}\t{text}\n", "{text}\t{label}\r\n", "{label}\t{text}\tend\n"])
@pytest.mark.parametrize("step", [1, -1])
def test_tsv_may_quote_a_cell_that_spans_lines_and_leave_other_quotes_bare(read, bare, template, step):
    cells = [('"one\n\ntwo"', "one\n\ntwo"), ("plain", "plain"), (bare, bare), ("last", "last")][::step]
    rows = [template.format(label="ham", text=written) for written, _ in cells]
    assert texts(read(template.format(label="label", text="text") + "".join(rows))) == [text for _, text in cells]


def test_ids_tell_repeats_apart_and_ignore_labels_and_format(read):
    ids = [message["id"] for message in read(CLEAN)]
    assert len(set(ids)) == 3
    assert [message["id"] for message in read(CLEAN.replace("ham", "x"), labeled=False)] == ids
    assert read("ID,text,label\n007,a,b\n", id_prefix="x-")[0]["id"] == "x-007"
    table = read("b,a,label\n3,,x\n", feature_columns="rest")
    assert table[0]["id"] == read('{"features":{"b":3},"label":"y"}')[0]["id"]


def test_feature_cells_get_their_columns_kind(read):
    content = "n;big;land;ok;zip;label\n,5;1.234;NA;TRUE;01;a\nn/a;2.000,5;DE;false;02;b\n"
    assert [message["features"] for message in read(content, feature_columns="1-4", category_columns="zip")] == [
        {"n": 0.5, "big": 1234, "land": "NA", "ok": True, "zip": "01"},
        {"n": None, "big": 2000.5, "land": "DE", "ok": False, "zip": "02"},
    ]
    assert read('n,label\n"1,234",a\n', feature_columns="n", decimal="point")[0]["features"] == {"n": 1234}


def test_several_columns_make_one_text_and_several_policies(read):
    content = "id,title,body,hate,scam,author\n1,a,b,no,,ann\n"
    assert read(content, text_column="title,3", label_column="hate,scam") == [
        {"id": "1", "text": "a\nb", "author": "ann", "labels": {"hate": "no"}}
    ]


def test_json_lines_keep_the_contracts_fields(read):
    messages = [
        {"id": "1", "text": "a", "labels": {"hate": "no"}, "source": "ann", "time": 1e12, "author": "u"},
        {"id": "1", "label": "spam"},
        {"id": "1", "label": None},
    ]
    assert read("\n".join(json.dumps({**message, "id": 1, "comment": "a note"}) for message in messages)) == messages
    assert read("id,label\n1,spam\n") == [messages[1]]


@pytest.mark.parametrize(
    ("content", "options", "error"),
    [
        ("", {}, "is empty"),
        ("text,label\n", {}, "no rows"),
        (b"text,label\ncaf\xe9,a\n", {}, "--encoding"),
        (CLEAN.encode("utf-16-le"), {}, "--encoding"),
        (CLEAN, {"encoding": "klingon"}, "--encoding klingon"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged gzip"),
        ("a,b\n1,2\n", {}, "--label-column.*1 'a', 2 'b'"),
        ("body,comment,label\na,b,c\n", {}, "several columns could be the text"),
        (CLEAN, {"text_column": "0"}, "count from 1"),
        (CLEAN, {"text_column": "2", "label_column": "2"}, "both the label"),
        ("ham,a\nspam,b\nham,c\n", {"text_column": "2", "label_column": "1"}, "pass --no-header"),
        (CLEAN, {"text_column": "1", "label_column": "2", "no_header": True}, "leave out --no-header"),
        ('text,label\n"a\nb",x\nc\n', {}, "line 4: the row has 1 of 2"),
        (CLEAN + "a,b,c\n", {}, "line 5: the row has 3 cells"),
        ("text,label\na, \n", {}, "no rows to use.*line 2, with no label"),
        (CLEAN + '"a,b\nc,d\n', {}, "line 5: the quoting is broken"),
        ('label\ttext\nham\t"a\nb"\n', {"quotes": "plain"}, "line 3: .*--quotes csv"),
        ("id,text,label\n1,a,1\nTotal,,1\n", {}, "line 3: this row holds totals"),
        ("n,label\n1,a\nNaN,b\n", {"feature_columns": "n"}, "line 3: 'NaN'"),
        ("n,label\n1e999,a\n", {"feature_columns": "n"}, "line 2: '1e999'"),
        ("n,label\n$5,a\n$6,b\n", {"feature_columns": "n"}, "line 2: .*--category-columns"),
        ("n;label\n1,234;a\n", {"feature_columns": "n"}, "line 2: .*--decimal"),
        ('{"text":"a","label":"b"}\n{"text":', {}, "line 2: .*one JSON object a line"),
        ('{"text":"a"}', {}, "line 1: found no label"),
        ('{"id":1,"words":"a","label":"b"}', {}, "line 1: found no text.*'words'"),
    ],
)
def test_a_bad_file_names_the_place_and_the_remedy(read, content, options, error):
    with pytest.raises(InvalidInput, match=error):
        read(content, **options)


def test_standard_input_is_read_like_a_file(monkeypatch, read):
    def piped(**options):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode(), mtime=0))))
        return [row.message for row in DocumentFile("-", FileOptions(**options), labeled=True)]

    assert piped() == read(CLEAN)
    with pytest.raises(InvalidInput, match=r"^standard input, line 1"):
        piped(text_column="x")


def test_a_named_pipe_is_read_like_a_file(read):
    reading, writing = os.pipe()
    with open(reading):
        with open(writing, "w") as pipe:
            pipe.write(CLEAN)
        assert [row.message for row in DocumentFile(f"/dev/fd/{reading}", FileOptions(), labeled=True)] == read(CLEAN)


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("SMSSpamCollection", {"no_header": True, "label_column": "1", "text_column": "2"}, [747, 4827]),
        ("spam.csv", {"encoding": "latin-1", "label_column": "v1", "text_column": "v2"}, [747, 4825]),
        ("labeled_data.csv", {}, [1430, 4163, 19190]),
        ("wine.csv", {"no_header": True, "label_column": "1", "feature_columns": "rest"}, [48, 58, 71]),
    ],
)
def test_published_files_load(corpora, name, options, counts):
    rows = DocumentFile(str(corpora / "raw" / name), FileOptions(**options), labeled=True)
    assert sorted(Counter(row.message["label"] for row in rows).values()) == counts
