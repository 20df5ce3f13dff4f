"""What each release stored still opens, whole. Add a folder to tests/formats for a new format; never change one."""

from pathlib import Path

import msgspec
import pytest

from stream_nb import Classifier
from stream_nb.service.admin.queries import load_model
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


@pytest.mark.parametrize("file", ["whole.snb", "counts.snb"])
def test_model_files_open(folder, file):
    classifier = Classifier.load(folder / file)
    assert classifier.documents == {"Ham": 2, "Spam": 2}
    assert classifier._ledger.model.digest() == digest_of(MESSAGES)
    assert classifier.predict("a prize").label == "Spam"


def test_redis_state_and_control_records_open(folder, site, tmp_path):
    site = site()
    for command, suffix, *arguments in msgspec.msgpack.decode((folder / "redis.msgpack").read_bytes()):
        site.redis.execute_command(command.decode(), f"{{{site.name}:default}}{suffix.decode()}", *arguments)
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
