"""A bad source is flagged and dated, and honest ones are not, however odd the traffic that they see."""

import random
import subprocess

import pytest

from benchmarks.labelers import ten_sources
from stream_nb import Classifier, InvalidInput
from stream_nb.ledger import sources
from stream_nb.ledger.source_records import rollback_command
from stream_nb.messages.inputs import typed_time


def generated(count, seed=0, classes=("ham", "spam"), source=None):
    """Texts of eight words, each more often than not from its class's vocabulary. Some are ambiguous."""
    draw, messages = random.Random(seed), []
    for _ in range(count):
        label = draw.choice(classes)
        topics = [label if draw.random() < 0.5 else draw.choice(classes) for _ in range(8)]
        text = " ".join(f"{topic}{draw.choice('bcdfg')}{draw.choice('aeiou')}" for topic in topics)
        messages.append({"text": text, "label": label, "source": source})
    return messages


def passed(messages, share=0.5):
    draw = random.Random(1)
    return [{**message, "label": "ham"} if draw.random() < share else message for message in messages]


def flipped(messages):
    return [{**message, "label": {"ham": "spam", "spam": "ham"}[message["label"]]} for message in messages]


def honest(count, each):
    return [message for number in range(count) for message in generated(each, number, source=f"honest-{number}")]


def learned(*batches, **settings):
    classifier = Classifier(**{"method": "multinomial", **settings})
    for batch in batches:
        classifier._clock += 10**13 if not classifier._clock else 1000  # each batch has a timestamp of its own
        classifier.learn(batch)
    return classifier


def flagged(classifier):
    return [source for source, record in classifier.sources().items() if record.flagged]


@pytest.mark.parametrize("seed", range(3))
def test_one_of_ten_is_flagged_within_100_labels_and_no_source_with_odd_traffic_is(seed):
    records = learned(ten_sources(generated(4500, seed), "ham", seed)).sources()
    assert len(records) == 10
    assert [source for source, record in records.items() if record.flagged] == ["bad"]
    assert records["bad"].labels == 100
    assert records["mistakes"].disagreement > records["bad"].disagreement > 2 * records["honest-0"].disagreement


@pytest.mark.parametrize("others", [0, 4], ids=["alone", "among others"])
def test_a_source_that_turns_bad_is_dated(others):
    early = [generated(100, 100 + number, source="ada") for number in range(10)]
    classifier = learned(honest(others, 300), *early, passed(generated(100, 99, source="ada")))
    record = classifier.sources()["ada"]
    assert flagged(classifier) == ["ada"]
    assert record.since in (record.last - 1000, record.last)
    assert record.recent_disagreement > 1.5 * record.disagreement
    assert typed_time(record.rollback.removeprefix("stream-nb rollback --source ada --since ")) == record.since


@pytest.mark.parametrize("spoil", [flipped, passed])
def test_a_large_bad_source_does_not_get_the_honest_ones_flagged(spoil):
    assert flagged(learned(honest(9, 150), spoil(generated(2500, 99, source="big")))) == ["big"]


@pytest.mark.parametrize("each", [30, 1000])
def test_a_bad_source_is_flagged_where_every_document_is_a_clear_case(each):
    def clear(count, seed, source):
        both = zip(*(generated(count // 2, seed, (name,), source) for name in ("ham", "spam")), strict=True)
        return [message for pair in both for message in pair]

    others = [clear(each, number, f"honest-{number}") for number in range(9)]
    assert flagged(learned(*others, passed(clear(100, 99, "bad")))) == ["bad"]


def test_two_bad_sources_do_not_get_a_large_honest_one_flagged():
    bad = [flipped(generated(150, seed, source=f"bad-{seed}")) for seed in (98, 99)]
    assert flagged(learned(honest(1, 2000), *bad)) == ["bad-98", "bad-99"]


def test_false_labels_of_one_class_on_top_of_labels_without_a_source():
    lies = [{**m, "label": "ham"} for m in generated(200, 99, source="mallory") if m["label"] == "spam"]
    classifier = learned(generated(2000), lies, method="calibrated")
    assert flagged(classifier) == ["mallory"]
    classifier.forget(source="mallory")
    assert list(classifier.sources()) == [""]


def test_a_new_class_and_a_corrected_wave_are_no_reason_to_flag():
    scams = generated(100, 98, ("scam",), "fraud desk")
    text = " ".join(m["text"] for m in generated(3, 97, ("ham",)))
    wave = [{"text": f"{text} {number}", "label": "spam", "source": "wave desk"} for number in range(200)]
    assert flagged(learned(honest(4, 300), scams, wave)) == []


def test_one_among_a_thousand_sources_and_many_classes_when_judges_learn_only_a_sample(monkeypatch):
    monkeypatch.setattr(sources, "_SAMPLE_BYTES", 1_000_000)
    classes = ("ham", *(f"{first}{second}x" for first in "klmn" for second in "aeiou"))
    reports = [{**m, "source": f"user-{n % 1000}"} for n, m in enumerate(generated(4000, 0, classes))]
    classifier = learned(reports, passed(generated(100, 99, classes, "bad")))
    assert flagged(classifier) == ["bad"]
    assert classifier.sources()["bad"].judged == 100


def test_records_and_history_count_corrections_and_overrulings():
    classifier = Classifier(sources={"moderator": 10})
    assert (classifier.sources(), classifier.suspects(), classifier.history("a")) == ({}, [], [])
    claims = [("a", "ham", "user"), ("a", "spam", "moderator"), ("a", "ham", "late"), ("b", "Ham", "user")]
    claims += [("b", "ham", "moderator"), ("c", "ham", "user"), ("c", "spam", "user")]
    claims += [("d", "spam", "user"), ("d", None, "moderator")]
    classifier.learn([{"id": id, "text": id, "label": label, "source": source} for id, label, source in claims])
    user = classifier.sources()["user"]
    assert (user.labels, user.counted, user.overruled, user.classes) == (5, 1, 2, {"ham": 3, "spam": 2})
    assert (user.flagged, user.disagreement) == (False, None)
    history = [(claim.source, claim.rank, claim.state, claim.counts) for claim in classifier.history("a")]
    assert history == [
        ("user", 0, "overruled", False),
        ("moderator", 10, "counts", True),
        ("late", 0, "overruled", False),
    ]
    assert [claim.state for claim in classifier.history("d")] == ["overruled", "withdrawal"]


@pytest.mark.parametrize("source", ["a b", "$(echo x)", "it's", "--yes", "é\x1b[2J\n'\\", "\u202eabc"])
def test_a_shell_reads_the_rollback_command_as_the_source(source):
    command = rollback_command(source, 1_800_000_000_001)
    assert command.isprintable()
    script = command.replace("stream-nb", "printf '%s\\0'", 1)
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")
    assert words == ["rollback", "--source", source, "--since", "2027-01-15T08:00:00.001Z", ""]


@pytest.mark.parametrize("method", ["calibrated", "multinomial"])
def test_suspects_are_the_flipped_labels_worst_first(method):
    messages = [{**message, "id": str(row)} for row, message in enumerate(generated(1000))]
    classifier = learned(flipped(messages[:50]), messages[50:], method=method)
    suspects = classifier.suspects(50)
    assert sum(int(suspect.id) < 50 for suspect in suspects) >= 30
    assert [suspect.probability for suspect in suspects] == sorted(suspect.probability for suspect in suspects)
    assert suspects[0].likelier == messages[int(suspects[0].id)]["label"] != suspects[0].label
    assert classifier.suspects(5) == suspects[:5]
    with pytest.raises(InvalidInput, match="limit"):
        classifier.suspects(0)
