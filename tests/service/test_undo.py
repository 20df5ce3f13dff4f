"""Late labels, rollback, erasure and eviction in a running service, and after the loss of Redis."""

import json
import time

import pytest

from stream_nb import Classifier
from stream_nb.local.sample import moderation_sample
from stream_nb.store.page_format import decode_pages
from tests.deployment import MULTINOMIAL, digest_of, eventually


def stored_bytes(site):
    ledger = site.deployment.catalogs["default"].require().keys.ledger
    return b"".join(site.redis.hvals(ledger))


def test_late_labels(site):
    site = site(MULTINOMIAL)
    worker = site.start_worker()
    site.predict([{"id": "scored", "text": "free prize", "author": "u1"}])
    site.learn([{"id": "known", "text": "see you", "label": "spam"}])
    late = [{"id": id, "label": label} for id, label in [("scored", "spam"), ("known", "ham"), ("early", "ham")]]
    site.learn([*late, {"id": "never", "label": "ham"}])
    assert site.documents() == {"ham": 1, "spam": 1}
    site.predict([{"id": "early", "text": "good morning"}])
    eventually(lambda: site.settle().models["default"].waiting == 1)
    worker.stop()
    site.configure('late_wait = "1s"\n' + MULTINOMIAL)  # only now, so that a slow machine gives up on no other label
    site.start_worker()
    eventually(lambda: (model := site.settle().models["default"]).unmatched == 1 and not model.waiting)
    texts = {"free prize": "spam", "see you": "ham", "good morning": "ham"}
    expected = digest_of([{"text": text, "label": label} for text, label in texts.items()], method="multinomial")
    assert site.digest() == expected
    assert [json.loads(letter.value) for letter in site.records("dead-letters")] == [{"id": "never", "label": "ham"}]

    site.predict([{"id": "unlabeled", "text": "cheap pills"}])
    labeled = len(site.records("labeled"))
    site.wipe_redis()
    assert site.settle().models["default"].waiting == 0
    assert site.digest() == expected
    assert (len(site.records("labeled")), len(site.records("dead-letters"))) == (labeled, 1)
    site.learn([{"id": "unlabeled", "label": "spam"}])  # the index has been read again
    assert site.json("counts", "pills") == {"ham": 0, "spam": 1}

    site.predict([{"id": "odd", "text": "genuine", "features": {"tags": ["a"]}}])
    site.learn([{"id": "odd", "text": "poison", "label": "spam", "source": "mallory"}])
    site.learn([{"id": "odd", "label": "ham"}])
    assert [site.json("counts", word)["ham"] for word in ("genuine", "poison")] == [1, 0]

    site.run("erase", "--author", "u1", "--yes")
    site.learn([{"id": "scored", "label": "ham"}])
    assert b"prize" not in stored_bytes(site)


def test_rollback_restores_counts_and_calibration(site):
    site = site()
    clean = moderation_sample(600)
    flipped = [{**label, "label": "ham" if label["label"] != "ham" else "spam", "source": "mallory"} for label in clean]
    worker = site.start_worker()
    site.learn(clean)
    site.learn(flipped[:100])
    worker.stop()
    site.send("labeled", flipped[100:120])

    preview = site.json("rollback", "--source", "mallory")
    assert (preview["applied"], preview["unread"], preview["models"]["default"]["claims"]) == (False, 20, 120)
    assert sum(preview["models"]["default"]["restored"].values()) == 120
    assert site.json("rollback", "--source", "mallory", "--until", "2000-01-01T00:00Z")["models"]["default"]["ids"] == 0
    assert site.digest() != digest_of(clean)
    site.run("rollback", "--source", "mallory", "--yes")
    assert site.digest() == digest_of(clean)

    site.start_worker()
    site.settle()
    reference = Classifier()
    reference.learn(clean)
    question = "Try Oakmart for a useless bike"
    expected = pytest.approx(reference.predict(question).probabilities, abs=1e-3)
    assert site.json("predict", question)["probabilities"] == expected
    later = {"text": "sent after the rollback", "label": "ham", "source": "mallory"}
    site.learn([later])
    assert site.digest() == digest_of([*clean, later])
    site.wipe_redis()
    site.settle()
    assert site.digest() == digest_of([*clean, later])


def test_ranks_withdrawals_and_erasure(site):
    site = site("[sources]\nmoderator = 10\n" + MULTINOMIAL)
    site.start_worker()
    kept = [{"id": "a", "text": "one", "label": "ham", "source": "moderator", "time": "2020-01-01T00:00:00Z"}]
    site.learn([*kept, {"id": "a", "text": "one", "label": "spam"}, {"id": "b", "text": "two", "label": "spam"}])
    site.learn([{"id": "b", "label": None}, {"id": "c", "text": "private", "label": "spam", "author": "u7"}])
    site.learn([{"id": "c", "text": "private", "label": "scam"}, {"id": "d", "text": "secret", "label": "spam"}])
    assert site.documents() == {"ham": 1, "scam": 1, "spam": 1}
    assert "--yes" in site.run("erase", "--author", "u7")
    assert b"private" in stored_bytes(site)
    receipt = site.json("erase", "--author", "u7", "--id", "d", "--yes")
    assert "purges it in 6d" in receipt["still_held"][site.topic("labeled")]
    assert b"u7" not in b"".join(record.value for record in site.records("control"))
    for _ in range(2):
        assert site.documents() == {"ham": 1}
        assert site.digest() == digest_of(kept, method="multinomial")
        assert b"private" not in stored_bytes(site)
        assert b"secret" not in stored_bytes(site)
        site.wipe_redis()


def test_budgets_evict_the_oldest_and_a_rolled_back_flood_brings_them_back(site):
    site = site(f"""{MULTINOMIAL}max_labels = 100
        [models.few]\nlearns = "default"\nmethod = "multinomial"\nmax_features = 60
        [models.recent]\nlearns = "default"\nmethod = "multinomial"\nwindow = "1h"
    """)
    site.start_worker()
    now = time.time_ns() // 1_000_000
    good = [{"id": n, "text": f"good{n}", "label": n % 2, "time": now - 7_200_000 + n} for n in range(50)]
    flood = [{"id": f"f{n}", "text": f"bad{n}", "label": 0, "source": "bot", "time": now - 999 + n} for n in range(200)]
    models = site.learn(good + flood).models
    for name, (least, most) in {"default": (90, 100), "few": (54, 60), "recent": (200, 200)}.items():
        count = sum(models[name].documents.values())
        assert least <= count <= most
        assert site.digest(name) == digest_of(flood[-count:], method="multinomial")
    assert models["default"].evicted
    site.learn([{"text": "stale", "label": 1, "time": now - 5000}])
    assert site.documents() == models["default"].documents
    assert site.settle().models["default"].ignored > models["default"].ignored
    site.learn([{"id": "fading", "text": "fading", "label": "fading", "time": time.time() * 1000 - 3_598_000}])
    eventually(lambda: "fading" not in site.documents("recent"))

    site.run("rollback", "--source", "bot", "--yes")
    assert site.documents() == site.documents("few") == {"0": 25, "1": 26, "fading": 1}


def test_a_model_taken_out_of_the_settings_is_still_erased_and_can_be_dropped(site):
    site = site(MULTINOMIAL + '[models.trial]\nlearns = "default"\nmethod = "multinomial"\n')
    worker = site.start_worker()
    site.learn([{"id": "a", "text": "secret", "label": "x"}, {"id": "b", "text": "other", "label": "y"}])
    worker.stop()
    ledger = site.deployment.catalogs["trial"].require().keys.ledger
    site.configure(MULTINOMIAL)
    assert site.json("erase", "--id", "a", "--yes")["models"]["trial"]["claims"] == 1
    assert decode_pages(site.redis.hvals(ledger)).ids == ["b"]
    with pytest.raises(ValueError, match="trial"):
        site.run("drop", "default", "--yes")
    site.run("drop", "trial", "--yes")
    assert not site.redis.exists(ledger)
