"""Documents that bring vectors, through the Python API and files."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from stream_nb import Classifier, InvalidInput
from stream_nb.counts.vector_sums import VectorSums
from stream_nb.files.options import FileOptions
from stream_nb.files.reader import DocumentFile
from stream_nb.model.quality import Quality
from tests.deployment import digest_of
from tests.ledger.test_held_out import noise

LENGTH = 24
MEANS = np.random.default_rng(0).normal(0, 0.35, (3, LENGTH))


def documents(count, seed, signal=1.0, parts=("text", "vector")):
    """Two classes, of which the words and the vector each say something that the other does not."""
    rng, made = np.random.default_rng(seed), []
    for number in range(count):
        label = int(rng.random() < 0.3)
        words = [f"w{rng.integers(40) + 14 * label}x" for _ in range(3)]
        content = {"text": " ".join(words), "vector": rng.normal(signal * MEANS[label], 1).tolist()}
        made.append({"id": f"{seed}-{number}", "label": "ab"[label], **{part: content[part] for part in parts}})
    return made


def trained(messages, **settings):
    classifier = Classifier(**settings)
    classifier.learn(messages)
    return classifier


def quality(classifier, messages):
    classes, probabilities, _ = classifier.scores(messages)
    return Quality.of(classes, probabilities, [message["label"] for message in messages]).summary()


@pytest.fixture(scope="module")
def mixed():
    return trained(documents(1000, 1) + documents(1000, 2, parts=["text"]))


def test_every_kind_of_document_in_a_mixed_stream_is_calibrated_and_both_parts_beat_either(mixed):
    both, *single = (quality(mixed, documents(4000, 3, parts=p)) for p in (["text", "vector"], ["text"], ["vector"]))
    assert all(found.calibration_error < 0.03 for found in (both, *single))
    assert both.log_loss < 0.8 * min(found.log_loss for found in single)


@pytest.mark.parametrize("size", [100, 1000])
def test_vectors_that_say_nothing_do_no_harm(size):
    def loss(parts):
        models = (trained(documents(size, seed, 0, parts)) for seed in range(4))
        return sum(quality(model, documents(1000, 9, 0, parts)).log_loss for model in models)

    assert loss(["text", "vector"]) < 1.02 * loss(["text"])


def useless(count, seed, text=None):
    """Labels with long vectors that say nothing, but by which each label could be told again."""
    rng = np.random.default_rng(seed)
    return [{"text": text, "vector": rng.normal(size=384), "label": "ab"[n % 2]} for n in range(count)]


@pytest.mark.parametrize("with_text", [False, True])
def test_copies_of_a_vector_do_not_give_each_other_away(with_text):
    def made(count, seed):
        labels = zip(useless(count, seed), noise(count, seed), strict=True)
        return [{**label, "text": other["text"] if with_text else None} for label, other in labels]

    assert quality(trained(made(300, 1) * 3), made(1000, 2)).log_loss < 1.05 * np.log(2)


def test_vectors_under_one_stock_caption_are_still_weighed_by_their_worth():
    caption = "the user uploaded a new photo"
    classifier = trained(documents(300, 1, parts=["text"]) + useless(600, 1, caption))
    assert quality(classifier, useless(1000, 2, caption)).log_loss < 1.05 * np.log(2)


def test_the_first_few_vectors_leave_a_mature_model_as_good_and_as_sure():
    labels, tested = documents(3000, 1, parts=["text"]), documents(1000, 3)
    before, after = trained(labels), trained(labels + documents(4, 2))
    assert quality(after, tested).log_loss < 1.02 * quality(before, tested).log_loss
    sure = [(model.scores(tested).probabilities > 0.99).sum() for model in (before, after)]
    assert sure[1] > 0.9 * sure[0] > 0


def test_a_label_is_felt_at_once_and_undone_exactly():
    classifier, question = trained(documents(400, 1)), {"vector": MEANS[0].tolist()}
    before, model = classifier.predict(question).probabilities, classifier._ledger.model
    fitted, digest = model.calibration, model.digest()
    (id,) = classifier.learn({**question, "label": "b"})
    assert classifier.predict(question).probabilities["b"] > before["b"]
    assert model.calibration is fitted
    classifier.forget(id)
    assert (model.digest(), classifier.predict(question).probabilities) == (digest, pytest.approx(before))


def test_a_text_alone_does_not_wait_for_the_means_of_vectors(monkeypatch):
    classifier = trained(documents(100, 1))
    classifier.predict("w1x")
    classifier.learn(documents(1, 2))
    monkeypatch.delattr(VectorSums, "means")
    assert classifier.predict("w1x").status == "ok"


def test_one_label_of_each_class_is_enough_to_tell_them_apart():
    classifier = trained([{"vector": mean, "label": label} for mean, label in zip(MEANS, "abc", strict=True)])
    predictions = classifier.predict([{"vector": mean + 0.1} for mean in MEANS])
    assert [(p.status, p.label) for p in predictions] == [("ok", label) for label in "abc"]
    assert all(max(p.probabilities.values()) < 0.98 for p in predictions)


@pytest.mark.parametrize("spread", [0, 0.05], ids=["copies", "near-copies"])
def test_a_flood_does_not_drag_its_class(spread):
    rng, clean, tested = np.random.default_rng(0), documents(1000, 1), documents(2000, 3)
    wave = "claim your free prize today at the usual place and tell all of your friends"
    flood = [
        {"text": wave + f" {n}" * bool(spread), "vector": rng.normal(3 * MEANS[2], spread), "label": "b"}
        for n in range(2000)
    ]
    assert quality(trained(clean + flood), tested).log_loss < 1.08 * quality(trained(clean), tested).log_loss


@pytest.mark.parametrize("vector", [[1.0, 2.0], [np.nan] * LENGTH, [np.inf] * LENGTH, [[1.0] * LENGTH], [None], 5])
def test_a_bad_vector_is_refused_when_learning_and_skipped_when_scoring(mixed, vector):
    with pytest.raises(InvalidInput, match="the vector"):
        mixed.learn([documents(1, 7)[0], {"text": "w1x", "vector": vector, "label": "a"}])
    assert sum(mixed.documents.values()) == 2000
    assert mixed.predict({"text": "w1x", "vector": vector}) == mixed.predict("w1x")
    assert mixed.predict({"vector": vector}).status == "no_evidence"


@pytest.mark.parametrize("vector", [None, [], [0] * LENGTH, [0]])
def test_the_usual_ways_of_writing_no_vector_are_none(vector):
    labels = documents(20, 1)
    assert digest_of([*labels, {"text": "w1x", "vector": vector, "label": "a"}]) == digest_of(
        [*labels, {"text": "w1x", "label": "a"}]
    )
    classifier = trained(labels)
    classifier.learn({"id": labels[0]["id"], "label": "c", "vector": vector})  # so this is a late label
    assert classifier._ledger.model.digest() == digest_of([{**labels[0], "label": "c"}, *labels[1:]])


def test_eviction_takes_the_vectors_too():
    classifier, labels = Classifier(max_labels=200), documents(600, 1)
    for start in range(0, len(labels), 50):
        classifier.learn(labels[start : start + 50])
    assert classifier._ledger.model.digest() == digest_of(labels[-sum(classifier.documents.values()) :])


def test_a_new_length_is_taken_once_the_old_vectors_are_gone():
    classifier = trained([{**document, "source": "old"} for document in documents(50, 1)])
    classifier.predict("w1x")
    classifier.forget(source="old")
    classifier.learn([{"vector": [1, 0]}, {"vector": [0, 1]}], ["a", "b"])
    assert classifier.predict({"vector": [0.1, 2]}).label == "b"


def test_evidence_has_the_share_of_meaning(mixed):
    def meaning(vector):
        prediction = mixed.explain({"text": "w50x w51x w52x", "vector": vector})
        return prediction.label, {found.feature: found.weight for found in prediction.evidence}.get("(meaning)")

    (agreeing, added), (_, absent) = meaning(MEANS[1] + np.arange(LENGTH) % 2), meaning(None)
    assert (agreeing, absent) == ("b", None)
    assert added > 0 > meaning(0.7 * MEANS[0] + 0.3 * MEANS[1])[1]


def test_files_pickles_and_late_labels_keep_the_vectors(tmp_path):
    labels, questions = documents(150, 1) + documents(50, 2, parts=["vector"]), documents(20, 3)
    classifier = trained([{**message, "label": "a"} for message in labels])
    classifier.learn([{"id": message["id"], "label": message["label"]} for message in labels])
    assert classifier._ledger.model.digest() == digest_of(labels)
    classifier.save(tmp_path / "whole")
    classifier.save(tmp_path / "counts", counts_only=True)
    for copy in (*map(Classifier.load, tmp_path.iterdir()), pickle.loads(pickle.dumps(classifier))):
        assert copy.scores(questions).probabilities == pytest.approx(classifier.scores(questions).probabilities)


def test_the_textbook_methods_keep_vectors_but_do_not_read_them():
    with_vectors, without = documents(50, 1), documents(50, 1, parts=["text"])
    assert digest_of(with_vectors, method="multinomial") == digest_of(without, method="multinomial")


@pytest.mark.parametrize("parts", [("text", "vector"), ("vector",)])
def test_every_kind_of_file_and_a_data_frame_give_the_same_model(tmp_path, parts):
    labels = documents(30, 1, parts=parts)
    frame = pd.DataFrame(labels)
    arrays = frame.assign(vector=list(map(np.array, frame.vector)))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, labels)))
    frame.to_csv(tmp_path / "lists.csv", index=False)
    arrays.to_csv(tmp_path / "arrays.csv", index=False)
    arrays.assign(vector=arrays.vector.map(list)).to_csv(tmp_path / "scalars.csv", index=False)
    arrays.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.rename(columns={"vector": "embedding"}).to_json(tmp_path / "named.json", orient="records")
    for path in tmp_path.iterdir():
        options = FileOptions(vector_column="embedding" if path.stem == "named" else None)
        assert digest_of([row.message for row in DocumentFile(str(path), options, labeled=True)]) == digest_of(labels)
    assert digest_of(arrays) == digest_of(labels)


@pytest.mark.parametrize("rest", [{}, {"text": " "}, {"features": {"country": "DE"}}])
def test_rows_of_two_files_that_differ_only_in_their_vectors_get_other_ids(tmp_path, rest):
    def id_of(vector):
        (path := tmp_path / "a.jsonl").write_text(json.dumps({**rest, "vector": vector, "label": "ham"}))
        return next(iter(DocumentFile(str(path), FileOptions(), labeled=True))).message["id"]

    assert id_of([1, 2]) == id_of([1.0, 2.0]) != id_of([2, 1])


@pytest.mark.parametrize("cell", ["", "NA", "NULL", "nan", "\\N", "[]", "{}", "[0. 0.]"])
@pytest.mark.parametrize("text", [{"text": "hello"}, {}], ids=["text", "alone"])
def test_a_missing_vector_is_none_and_a_row_with_nothing_else_is_skipped(tmp_path, cell, text):
    frame = pd.DataFrame({**text, "vector": ["[0.5,1e-05]", cell], "label": "ham"})
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        rows = DocumentFile(str(path), FileOptions(), labeled=True)
        assert [row.message.get("vector") for row in rows] == [[0.5, 1e-5], None][: 1 + len(text)]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("[0.1 ... 0.2]", "was shortened"), ("[" + " 0.125" * 5461, "Excel"), ("e-mail", "--vector-column ''")],
    ids=["numpy", "excel", "other"],
)
def test_a_cell_that_is_no_vector_is_named(tmp_path, cell, cause):
    (path := tmp_path / "a.csv").write_text(f"text,vector,label\nhello,{cell},ham\n")
    with pytest.raises(InvalidInput, match=f"line 2: .*{cause}"):
        list(DocumentFile(str(path), FileOptions(), labeled=True))
