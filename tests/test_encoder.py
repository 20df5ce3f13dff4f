"""The setting `encoder`, with a real model, through the Python API."""

import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from huggingface_hub import HfApi

from stream_nb import Classifier, InvalidInput
from stream_nb.documents import Document
from stream_nb.errors import Unavailable
from stream_nb.features.batch import Batch
from stream_nb.features.vectors import embedding
from stream_nb.features.vectors.encoder import Encoder
from stream_nb.features.vectors.reading import text_for_encoder
from stream_nb.spec import ModelSpec
from tests.deployment import digest_of
from tests.encoders import ENCODER, FOOD, MONEY, encoder_folder, files
from tests.test_vectors import documents, trained

LABELS = [{"text": text, "label": label} for label, texts in (("food", FOOD), ("money", MONEY)) for text in texts[:-1]]


@pytest.fixture(scope="module")
def topics():
    return trained(LABELS, encoder=ENCODER)


def cosine(one, other):
    return one @ other / np.linalg.norm(one) / np.linalg.norm(other)


def test_texts_are_told_apart_by_meaning_with_no_word_in_common(topics):
    predictions = topics.explain([FOOD[-1], MONEY[-1]])
    assert [(p.status, p.label) for p in predictions] == [("ok", "food"), ("ok", "money")]
    assert all(p.evidence[0].feature == "(meaning)" and p.evidence[0].weight > 0 for p in predictions)


@pytest.mark.parametrize("text", ["", " ", "<br>", "\ud83d"])
def test_a_text_with_nothing_to_read_has_no_meaning(topics, text):
    assert topics.predict(text).status == "no_evidence"


def test_a_conversion_takes_its_pooling_and_length_from_the_original_and_is_pinned(topics):
    assert (files().pooling, files().length) == ("mean", 256)
    assert topics._ledger.model.spec.encoder == f"{ENCODER}@{files().commit}#{files().digest()}"


def test_a_folders_own_pooling_and_length_are_followed(tmp_path):
    mean, first, short = (
        Encoder(encoder_folder(tmp_path / str(number), **options))
        for number, options in enumerate([{}, {"pooling_mode_cls_token": True}, {"length": 5}])
    )
    assert len({mean.digest, first.digest, short.digest}) == 3
    assert cosine(mean.encode(FOOD[0]), first.encode(FOOD[0])) < 0.9
    windows = mean.encode("red green blue") + mean.encode("cat dog bird")
    assert short.encode("red green blue cat dog bird") == pytest.approx(windows)


def test_the_end_of_a_long_text_counts(tmp_path):
    encoder, filler = Encoder(encoder_folder(tmp_path, length=16)), "and so it went on for a while. " * 200
    food, money = (encoder.encode(filler + f"{texts[-1]} " * 6) for texts in (FOOD, MONEY))
    assert cosine(food - money, encoder.encode(FOOD[-1]) - encoder.encode(MONEY[-1])) > 0.3


def test_ignored_words_and_markup_never_reach_the_encoder():
    model = Classifier(encoder=ENCODER, ignore=["gay"])._ledger.model
    assert model.embed("my brother is gay") == model.embed("my <b>brother</b> is") != model.embed("my sister is")


@pytest.mark.parametrize("text", ["free cash", "fr33 c4sh", "F R E E  c a s h", "\uff46ree c\u0430sh", "f.r.e.e cash"])
def test_a_disguise_does_not_change_the_meaning(topics, text):
    model = topics._ledger.model
    assert model.embed(f"Get {text}, don't wait!") == model.embed("get free cash, don't wait!")


def test_of_a_huge_text_the_encoder_gets_a_bounded_part_with_both_ends():
    read = text_for_encoder(ModelSpec(), "first " + "and so on " * 90_000 + "last")
    assert (read[:5], read[-4:], len(read) < 40_000) == ("first", "last", True)


def test_texts_that_the_words_settle_are_not_encoded():
    def message(document):  # a third of them is given away by a word
        return {**document, "text": document["text"] + f" plainly{document['label'] * 4}" * (document["vector"][0] > 0)}

    labels, tested = (list(map(message, documents(size, size, signal=0))) for size in (700, 100))
    model = trained([{**label, "vector": None} for label in labels], encoder=ENCODER)
    model.predict("")
    encoded = model._ledger.model.texts_to_encode(Batch([Document(text=own["text"]) for own in tested]))
    assert sum("plainly" in text for text in encoded) < 0.2 * sum("plainly" in own["text"] for own in tested)


def test_a_file_keeps_its_encoder_and_is_embedded_anew_if_that_has_changed(tmp_path, topics):
    folder = encoder_folder(tmp_path / "encoder")
    trained(LABELS, encoder=folder).save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model")._ledger.model.digest() == topics._ledger.model.digest()
    encoder_folder(Path(folder), pooling_mode="cls")
    digest = Classifier.load(tmp_path / "model")._ledger.model.digest()
    assert digest == digest_of(LABELS, encoder=folder) != topics._ledger.model.digest()


def test_a_counts_only_file_needs_the_very_encoder_that_made_it(tmp_path):
    saved = trained(LABELS, encoder=(folder := encoder_folder(tmp_path / "encoder")))
    saved.save(tmp_path / "model", counts_only=True)
    assert Classifier.load(tmp_path / "model").predict(FOOD[-1]).label == "food"
    encoder_folder(Path(folder), pooling_mode="cls")
    with pytest.raises(InvalidInput, match="has changed since"):
        Classifier.load(tmp_path / "model")
    Path(folder).rename(tmp_path / "moved")
    with pytest.raises(InvalidInput, match="neither a folder"):
        Classifier.load(tmp_path / "model")


def with_unknown_input(folder):
    network = files().model.read_bytes().replace(b"token_type_ids", b"past_key_value")
    (folder / "model_quantized.onnx").write_bytes(network)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda folder: (folder / "model.onnx").unlink(), "lacks onnx/model.onnx"),
        (lambda folder: (folder / "model_quantized.onnx").write_text("version 1"), "is damaged"),
        (lambda folder: encoder_folder(folder, pooling_mode="weightedmean"), "weightedmean pooling"),
        (lambda folder: (folder / "modules.json").write_text('[{"type": "models.Dense", "path": "2"}]'), "Dense"),
        (with_unknown_input, "cannot be run on a text.*past_key_value"),
        (lambda folder: folder.rename(folder.with_name("moved")), "neither a folder nor a model"),
    ],
)
def test_an_encoder_that_cannot_be_run_is_refused_with_the_cause(tmp_path, prepare, cause):
    prepare(Path(folder := encoder_folder(tmp_path / "encoder")))
    with pytest.raises(InvalidInput, match=cause):
        Classifier(encoder=folder)


@pytest.fixture
def cut_off(monkeypatch, topics):
    """As in a new process behind a proxy that refuses the hub, with the files downloaded. Gives the requests."""

    def refuse(_, repo_id, **__):
        asked.append(repo_id)
        raise httpx.ProxyError("403 Forbidden")

    asked = []
    monkeypatch.setattr(HfApi, "repo_info", refuse)
    monkeypatch.setattr(embedding, "_downloaded", {})
    return asked


def test_a_pinned_encoder_that_was_downloaded_is_loaded_without_asking_the_hub(tmp_path, topics, cut_off):
    topics.save(tmp_path / "model")
    assert Classifier.load(tmp_path / "model").predict(FOOD[-1]).label == "food"
    assert not cut_off


def test_a_name_is_found_among_the_downloads_when_the_hub_is_out_of_reach(topics, cut_off):
    assert Classifier(encoder=ENCODER)._ledger.model.spec == topics._ledger.model.spec
    with pytest.raises(Unavailable, match="cannot be downloaded now"):
        Classifier(encoder="someone/never-downloaded")


def test_a_model_without_an_encoder_loads_none_of_its_libraries():
    code = "import sys, stream_nb; stream_nb.Classifier().predict('a'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnxruntime", "tokenizers", "huggingface_hub"}.intersection(loaded)
