"""A model that counting version 1 made keeps working, with its own ids, until its ledger has been recounted."""

from stream_nb import Classifier
from stream_nb.service.admin.queries import load_model
from stream_nb.service.upkeep import builds
from tests.deployment import MULTINOMIAL, digest_of, eventually

# Each text has other ids in version 2, so subtracting with the wrong ones would leave counts behind.
MESSAGES = [
    {"id": "a", "text": "fr<b></b>ee pr1z3", "label": "spam"},
    {"id": "b", "text": "see you &amp; Ada s**oo**n", "label": "ham"},
    {"id": "c", "text": "t.me/luckybot c4sh", "label": "spam", "source": "mallory"},
    {"id": "d", "text": "<p>lunch</p>", "label": "ham"},
    {"id": "e", "text": "w1n <i>now</i>", "label": "spam", "source": "trudy"},
    {"id": "f", "text": "d1nn3r", "label": "ham"},
]


def counts_of(ids, tokenizer):
    return digest_of(
        [message for message in MESSAGES if message["id"] in ids], method="multinomial", tokenizer=tokenizer
    )


def test_commands_work_before_and_during_the_recount(site, tmp_path, monkeypatch):
    site = site(MULTINOMIAL)
    deployment, catalog = site.deployment, site.deployment.catalogs["default"]
    classifier = Classifier(method="multinomial")
    classifier.learn(MESSAGES)
    classifier.save(tmp_path / "first.snb")
    with monkeypatch.context() as patch:
        patch.setattr("stream_nb.spec.COUNTING_VERSION", 1)
        site.run("import", tmp_path / "first.snb")
    assert (catalog.require().plan.recipe.version, site.digest()) == (1, counts_of("abcdef", "unicode-1"))

    site.run("rollback", "--source", "mallory", "--yes")
    site.run("erase", "--id", "d", "--yes")
    assert site.digest() == counts_of("abef", "unicode-1")
    assert "spam" in site.run("predict", "pr1z3")
    site.run("export", tmp_path / "whole.snb")
    site.run("export", tmp_path / "counts.snb", "--counts-only")
    assert Classifier.load(tmp_path / "whole.snb")._ledger.model.digest() == counts_of("abef", "unicode")
    Classifier.load(tmp_path / "counts.snb").save(tmp_path / "counts.snb")
    assert Classifier.load(tmp_path / "counts.snb").counts("pr1z3") == {"ham": 0, "spam": 1}

    # A label that the new build has yet to read keeps it from taking over.
    site.send("labeled", [MESSAGES[0]])
    assert builds.recount(deployment, "default", catalog.head(), deployment.recipe("default"))
    site.run("rollback", "--source", "trudy", "--yes")
    site.run("erase", "--id", "f", "--yes")
    assert catalog.head().next
    assert site.digest() == counts_of("ab", "unicode-1")
    assert "spam" in site.run("predict", "pr1z3")
    site.start_worker("predict")
    site.send("unlabeled", [{"id": "q", "text": "pr1z3"}])
    assert eventually(site.predictions)[0]["label"] == "spam"

    site.start_worker()
    eventually(lambda: not catalog.head().next)
    assert site.digest() == counts_of("ab", "unicode")

    site.run("import", tmp_path / "counts.snb", "--replace")
    site.settle()
    assert load_model(deployment, "default").word_counts("pr1z3") == {"ham": 0, "spam": 1}
    assert site.digest() == counts_of("abef", "unicode-1")
