"""What each release stored still opens, whole. Add a folder to tests/formats for a new format; never change one."""

import gzip
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from stream_nb import Classifier
from stream_nb.counts.delta import Delta
from stream_nb.documents import Document
from stream_nb.features.batch import Batch
from stream_nb.model.calibrated.refit import refit_due
from stream_nb.service.admin.queries import load_model
from stream_nb.spec import Recipe
from tests.deployment import digest_of

FOLDERS = sorted((Path(__file__).parent / "formats").iterdir())
MESSAGES = [
    {"id": "a", "text": "Free prize at https://win.example 免费", "label": "Ham", "author": "u1"},
    {"id": "a", "text": "Free prize at https://win.example 免费", "label": "Spam", "source": "ada"},
    {"id": "b", "text": "see you soon", "features": {"age": 3.5, "country": "DE", "link": True}, "label": "Ham"},
    {"id": "c", "text": "withdrawn", "label": None},
    {"id": "d", "text": "lunch at noon", "features": {"age": 40}, "label": "Ham"},
    {"id": "e", "text": "claim your prize", "label": "Spam"},
]

pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def restore(site, commands):
    for command, suffix, *arguments in msgspec.msgpack.decode(commands):
        site.redis.execute_command(command.decode(), f"{{{site.name}:default}}{suffix.decode()}", *arguments)


def released_answers(folder):
    """Documents, and the probabilities that the release gave them. It had learned a model-labelled forum."""
    rows = list(map(json.loads, (folder / "calibrated" / "answers.jsonl").read_text(encoding="utf-8").splitlines()))
    return [row["document"] for row in rows], [list(row["probabilities"].values()) for row in rows]


@pytest.mark.parametrize("file", ["whole.snb", "counts.snb"])
def test_model_files_open(folder, file):
    classifier = Classifier.load(folder / file)
    assert classifier.documents == {"Ham": 2, "Spam": 2}
    assert classifier._ledger.model.digest() == digest_of(MESSAGES)
    assert classifier.predict("a prize").label == "Spam"


def test_redis_state_and_control_records_open(folder, site, tmp_path):
    site = site()
    restore(site, (folder / "redis.msgpack").read_bytes())
    model = load_model(site.deployment, "default")
    assert model.digest() == digest_of(MESSAGES)
    assert model.calibration is not None
    site.run("export", tmp_path / "again.snb")
    assert Classifier.load(tmp_path / "again.snb")._ledger.model.digest() == digest_of(MESSAGES)

    site.send("control", (folder / "control.jsonl").read_bytes().splitlines())
    control = site.deployment.control
    control.refresh()
    assert (list(control.origins), len(control.refusals_for("default", "default"))) == (["default"], 1)
    assert control.removals()


def test_a_calibrated_counts_only_file_gives_the_released_probabilities(folder):
    documents, expected = released_answers(folder)
    scores = Classifier.load(folder / "calibrated" / "counts.snb").scores(documents)
    np.testing.assert_allclose(scores.probabilities, expected, atol=1e-6)


def test_a_whole_calibrated_file_is_refitted_and_differs_only_by_its_limits_of_confidence(folder, monkeypatch):
    documents, expected = released_answers(folder)
    classifier = Classifier.load(folder / "calibrated" / "whole.snb")
    assert np.array_equal(classifier.scores(documents).probabilities.argmax(axis=1), np.argmax(expected, axis=1))
    assert classifier.spec.tokenizer == "unicode"
    # Its texts hold disguises that are now read, so the released figures need the released tokenizer.
    monkeypatch.setattr(Recipe, "upgraded", lambda recipe: recipe)
    classifier = Classifier.load(folder / "calibrated" / "whole.snb")
    model = classifier._ledger.model
    model.apply(Delta(calibration=msgspec.structs.replace(model.calibration, limits=None)))
    np.testing.assert_allclose(classifier.scores(documents).probabilities, expected, atol=1e-3)


def test_a_calibrated_model_in_redis_gives_the_released_probabilities(folder, site):
    site = site()
    restore(site, gzip.decompress((folder / "calibrated" / "redis.msgpack.gz").read_bytes()))
    documents, expected = released_answers(folder)
    model = load_model(site.deployment, "default")
    assert model.calibration.windows
    assert model.calibration.corrected
    assert refit_due(model)
    scores = model.score(Batch([Document(**document) for document in documents]))
    np.testing.assert_allclose(scores.probabilities, expected, atol=1e-6)
