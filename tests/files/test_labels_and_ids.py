"""Labels and ids as spreadsheets and data frames write them."""

import csv
import io
import json

import pytest

from stream_nb.errors import InvalidInput


def as_csv(labels, delimiter=","):
    output = io.StringIO()
    rows = [("text", "label"), *((f"text {number}", label) for number, label in enumerate(labels))]
    csv.writer(output, delimiter=delimiter).writerows(rows)
    return output.getvalue()


def as_lines(*records):
    return "\n".join(map(json.dumps, records))


def labeled(labels):
    return as_lines(*({"text": f"text {number}", "label": label} for number, label in enumerate(labels)))


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        (as_csv(["0", "1", "0.0", "1.00", "-0.0", "1.000000000000000000e+00", "-1.0"]), [*"010101", "-1"]),
        (as_csv(["1,0", "0"], ";"), ["1", "0"]),
        (as_csv(["['spam']", '["ham"]', "[1.0]", "[deleted]"]), ["spam", "ham", "1", "[deleted]"]),
        (as_csv(["007", "+1", "1.2.3", "2e5", "18+"]), ["007", "+1", "1.2.3", "2e5", "18+"]),
        (as_csv(["racism", "sexism", "none"]), ["racism", "sexism", "none"]),
        (as_csv(["Mild", "Severe", "None"]), ["Mild", "Severe", "None"]),
        (as_csv(["+", "-"]), ["+", "-"]),
        (labeled([1, 1.0, "1.0", [1], ["spam"], True]), ["1", "1", "1", "1", "spam", "true"]),
        (as_lines({"text": "a", "labels": ["spam"]}), ["spam"]),
    ],
)
def test_every_spelling_of_a_class_gives_that_class(read, content, classes):
    assert [message["label"] for message in read(content)] == classes


@pytest.mark.parametrize("missing", ["", " ", "NA", "N/A", "NULL", "null", "NaN", "#N/A", "<NA>", "\\N", "[]", None])
@pytest.mark.parametrize("write", [as_csv, labeled])
def test_a_row_without_a_label_is_skipped_and_counted(saved, read, write, missing):
    file = saved(write(["spam", "ham", missing]), name="gaps")
    assert [row.message for row in file] == read(write(["spam", "ham"]))
    assert file.skipped == {"no_label": 1}
    assert f"1 row, first at line {3 + (write is as_csv)}," in file.notes()[0]


def test_a_missing_label_leaves_one_policy_unknown(read):
    messages = read("text,hate,scam\na,1.0,NA\nb,,NULL\n", label_column="hate,scam")
    assert [message["labels"] for message in messages] == [{"hate": "1"}]


@pytest.mark.parametrize(
    ("labels", "error"),
    [
        (["0.0", "0.73", "1.0"], "line 3: the label '0.73' looks like a score"),
        (["0", "1e-05"], "line 3: .* looks like a score"),
        (["73%"], "line 2: .* looks like a score"),
        (["0,5"], "line 2: .* looks like a score"),
        ([str(score) for score in range(12, 97, 2)], "line 2: .* 43 different numbers from 12 to 96, which look like"),
        ([str(score) for score in range(101)], "line 2: .* look like scores"),
        ([str(votes) for votes in range(-5, 30)], "line 2: .* look like scores"),
        ([str(votes**2) for votes in range(30)], "line 2: .* look like scores"),
        (["EU", "NA", "APAC"], "line 3: the label 'NA' may be a class or a missing value"),
        (["0", "1", "None"], "line 4: the label 'None' may be"),
        (["spam", "None", "ham"], "line 3: the label 'None' may be"),
        (["spam", "-", "ham"], "line 3: the label '-' may be"),
    ],
)
def test_an_ambiguous_label_is_refused_until_labels_are_literal(read, labels, error):
    with pytest.raises(InvalidInput, match=f"{error}.*--literal-labels"):
        read(as_csv(labels))
    assert [message["label"] for message in read(as_csv(labels), literal_labels=True)] == labels


@pytest.mark.parametrize(
    "numbers", [range(1, 6), range(-10, 11), range(0, 101, 10), range(-1, 77), range(1, 101), range(1001, 9000, 97)]
)
def test_grades_class_numbers_and_codes_are_classes(read, numbers):
    assert [message["label"] for message in read(as_csv(numbers))] == list(map(str, numbers))


@pytest.mark.parametrize("content", [labeled([["a", "b"]]), as_csv(["['a', 'b']"])])
def test_a_list_of_several_classes_is_refused(read, content):
    with pytest.raises(InvalidInput, match="lists 2 classes"):
        read(content)


def test_a_null_text_is_skipped_unless_it_corrects_an_earlier_row(saved):
    file = saved(
        as_lines(
            {"text": None, "label": "ham"},
            {"id": 1, "text": "a", "label": "ham"},
            {"id": 2, "text": None, "label": "ham"},
            {"id": 1, "text": None, "label": "spam"},
            {"id": 3, "text": None, "features": {"age": 3}, "label": "ham"},
        )
    )
    assert [row.message for row in file] == [
        {"id": "1", "text": "a", "label": "ham"},
        {"id": "1", "label": "spam"},
        {"id": "3", "features": {"age": 3}, "label": "ham"},
    ]
    assert file.skipped == {"no_text": 2}
    assert len(list(saved(as_lines({"text": None}, {"text": "a"}), labeled=False))) == 1


@pytest.mark.parametrize("template", ["{}", "[{}]"])
def test_half_an_emoji_is_read(read, template):
    content = template.format(json.dumps({"text": "\ude00 😀 \\ud83d \ud83d", "label": "ham"}))
    assert read(content)[0]["text"] == "  😀 \\ud83d  "


def test_ids_and_authors_written_as_floats_are_integers(read):
    clean = [{"id": "7", "text": "a", "author": "12", "label": "ham"}]
    assert read("id,text,author,label\n7.0,a,12.0,ham\n") == clean
    assert read(as_lines({"id": 7.0, "text": "a", "author": 12.0, "label": "ham"})) == clean
    ids = ["12e45678", "5e17", "1.2", "570306133677760000"]
    assert [message["id"] for message in read("id,text,label\n" + "".join(f"{id},a,b\n" for id in ids))] == ids


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("id,text,label\n5.70E+17,a,b\n", "line 2: the id '5.70E\\+17' has lost digits"),
        ("id;text;label\n5,70306E+17;a;b\n", "line 2: .* has lost digits"),
        ("id,text,label\n6E+17,a,b\n", "line 2: .* has lost digits"),
        ("id,text,label\n570306133677760000,a,b\n570306133677760000,c,b\n", "line 3: .* has lost digits"),
        (as_lines({"id": 5.7e17, "text": "a", "label": "b"}), "line 1: .* has lost digits"),
        ("id,text,label\n1,a,b\nNULL,c,d\n", "line 3: the id is 'NULL'"),
        ("id,text,label\n" + "".join(f"{n % 20},text {n},b\n" for n in range(40)), "line 22: .* 19 more rows"),
    ],
)
def test_ids_that_would_merge_documents_are_refused_with_a_way_on(read, content, error):
    with pytest.raises(InvalidInput, match=f"{error}.*--id-column ''"):
        read(content)
    ids = [message["id"] for message in read(content, id_column="")]
    assert len(set(ids)) == len(ids) > 0


def test_a_file_may_correct_and_edit_its_own_rows(read):
    corrected = "id,text,label\n" + "".join(f"{n % 20},text {n % 20},{n // 20}\n" for n in range(40))
    edited = "id,text,label\n" + "".join(f"{n % 20},text {n},b\n" for n in range(40))
    assert len(read(corrected + "3,an edit,1\n")) == 41
    assert len(read(edited, edits=True)) == 40
