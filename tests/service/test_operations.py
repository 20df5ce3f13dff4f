"""`doctor`, `dead-letters`, a worker's health and logs, and the command line as a whole."""

import base64
import json
import re
import subprocess
import sys

import httpx
import pytest
from click.testing import CliRunner
from kafka import TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from prometheus_client.parser import text_string_to_metric_families

from stream_nb.cli.main import cli
from stream_nb.kafka.dead_letters import DeadLetter, send_dead_letters
from stream_nb.local.process import HOST, free_port
from stream_nb.local.servers import RedisServer
from stream_nb.service.admin.doctor import examine
from tests.deployment import MULTINOMIAL, Site, eventually

LABELS = [{"id": "h", "text": "see you", "label": "ham"}, {"id": "s", "text": "free prize", "label": "spam"}]


def doctor(site):
    """The exit status, and the findings that are not `ok`."""
    done = subprocess.run(site.command_line("doctor", "--json"), capture_output=True, text=True, timeout=90)
    assert "hunter2" not in done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] == (done.returncode == 0)
    return done.returncode, [finding for finding in report["findings"] if finding["level"] != "ok"]


def faults(site, check):
    found = [finding for finding in examine(site.deployment) if finding.check == check and finding.level != "ok"]
    return " | ".join(f"{finding.level}: {finding.message}" for finding in found)


def set_topic(site, role, configs):
    site.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, site.topic(role), configs)])


def test_doctor_finds_what_goes_wrong_with_a_deployment(site):
    site = site(MULTINOMIAL, partitions=1)
    assert "no worker is in" in faults(site, "workers")
    workers = [site.start_worker(), site.start_worker("predict")]
    site.learn(LABELS)
    site.predict([{"text": "prize"}])
    eventually(lambda: "1 more than its partitions" in faults(site, "workers"))
    status, findings = doctor(site)
    assert (status, [finding["level"] for finding in findings]) == (0, ["warning"])
    for worker in workers:
        worker.stop()

    site.configure(f"{MULTINOMIAL}policy.block = {{ SPAM = 0.9, spma = 0.9 }}")
    site.deployment.catalogs["default"].set_notice("a rebuild was given up")
    model = faults(site, "model default")
    assert ("'spma'" in model, "'SPAM'" in model, "given up" in model) == (True, False, True)

    set_topic(site, "labeled", {"cleanup.policy": "compact,delete", "retention.ms": "86400000"})
    set_topic(site, "control", {"retention.bytes": "5000000", "cleanup.policy": "delete"})
    remedies = "retention.ms=-1", "cleanup.policy=delete", f"{site.topic('control')} keeps 5,000,000 bytes"
    remedies += (f"{site.topic('control')} is not compacted",)
    eventually(lambda: all(remedy in faults(site, "retention") for remedy in remedies))

    site.admin.delete_records({TopicPartition(site.topic("labeled"), 0): 1})
    assert ("was trimmed" in faults(site, "history"), faults(site, "offsets")) == (True, "")
    site.send("labeled", LABELS, key=b"k")
    site.send("unlabeled", LABELS)
    site.admin.delete_records({TopicPartition(site.topic(role), 0): 3 for role in ("labeled", "unlabeled")})
    offsets = faults(site, "offsets")
    assert "--skip-missing" in offsets
    assert "deleted 2 documents" in offsets

    site.configure('[[inputs]]\ntopic = "absent"\nkind = "labeled"')
    assert "absent; correct [[inputs]]" in faults(site, "topics")


def test_doctor_reads_redis_without_config_and_outlasts_either_server(servers, tmp_path):
    arguments = "--requirepass", "hunter2", "--rename-command", "CONFIG", ""
    careless = "--appendonly", "no", "--maxmemory-policy", "allkeys-lru"
    with RedisServer(tmp_path / "redis", arguments=arguments + careless) as redis:
        url = redis.url.replace("//", "//:hunter2@")
        with Site(servers.brokers, url, tmp_path) as site:
            site.brokers = f"{HOST}:{free_port()}"
            site.configure("")
            status, findings = doctor(site)
            problems = {finding["check"]: finding["message"] for finding in findings if finding["level"] == "problem"}
            assert (status, list(problems)) == (1, ["kafka", "eviction", "persistence"])
            assert "noeviction" in problems["eviction"]
            assert "appendonly yes" in problems["persistence"]

            redis.stop()
            site.brokers = servers.brokers
            site.configure("")
            levels = {finding.check: finding.level for finding in examine(site.deployment)}
            assert [levels[check] for check in ("retention", "redis", "eviction")] == ["ok", "problem", "skipped"]


def test_dead_letters_are_listed_as_text(site):
    site = site()
    hostile = b"\x1b]0;title\x07\xff\xc2\x9b\nnext"
    letters = [DeadLetter(f"reason \x1b[2J{n}", "ab"[n % 2], 0, n, b"\xfe", hostile) for n in range(6)]
    assert site.run("dead-letters") == "No dead letters.\n"
    send_dead_letters(site.deployment.cluster, site.topic("dead-letters"), letters)
    site.send("dead-letters", [b"someone else's"], timestamp_ms=1, key=b"\xfe")

    def listed(*options):
        return [letter["position"] for letter in site.json("dead-letters", *options)["dead_letters"]]

    assert len(listed()) == 7
    assert listed("--topic", "a", "--limit", 2) == ["a:0:2", "a:0:4"]
    assert listed("--error", "2j3") == listed("--at", "b:0:3") == ["b:0:3"]
    assert len(listed("--since", "2000-01-01T00:00:00Z")) == 6
    assert base64.b64decode(site.json("dead-letters")["dead_letters"][-1]["value_base64"]) == hostile
    for options, lines in ((), 14), (("--json",), 1), (("--resend",), 9):
        shown = site.run("dead-letters", *options).removesuffix("\n").split("\n")
        assert (len(shown), all(map(str.isprintable, shown))) == (lines, True)


def test_dead_letters_are_sent_again_as_the_same_claims(site):
    site = site(partitions=1)
    foreign = site.topic("forum")
    site.admin.create_topics({foreign: {"num_partitions": 1, "replication_factor": 1}})
    site.admin.wait_for_topics([foreign])
    inputs = f'[[inputs]]\ntopic = "{foreign}"\nkind = "labeled"\nfields = {{ text = "body", label = "verdict" }}\n'
    site.configure(f"{MULTINOMIAL}{inputs}[limits]\ndocument_bytes = 200")
    worker, long = site.start_worker(), "word " * 50
    overruled = json.dumps({"text": long, "id": "x", "label": "spam", "more": 1}, indent=1).encode()
    site.send("labeled", [overruled], key=b"k")
    site.send("labeled", [{"text": long, "vector": [1, 2], "label": "nameless"}, b"{broken"])
    site.send("labeled", [{"id": "m", "text": long, "label": "junk", "source": "mallory"}])
    site.send(foreign, [{"body": long, "verdict": "foreign"}, {"body": long, "verdict": []}])
    site.send("labeled", [*LABELS, {"id": "x", "text": "newer", "label": "ham"}])
    site.send("unlabeled", [{"id": "d", "text": long, "vector": [1, 2]}])
    assert site.documents() == {"ham": 2, "spam": 1}
    site.run("rollback", "--source", "mallory", "--yes")
    left_out = DeadLetter("too large", site.topic("labeled"), 0, 99, b"k", None)
    send_dead_letters(site.deployment.cluster, site.topic("dead-letters"), [left_out])
    assert site.json("dead-letters", "--resend", "--yes")["sent"] == {}

    worker.stop()
    site.configure(MULTINOMIAL + inputs)
    site.start_worker()
    preview = site.json("dead-letters", "--resend")
    assert preview["sent"] == {site.topic("labeled"): 3, site.topic("unlabeled"): 1}
    held = {held["position"].removeprefix(site.name): held["reason"] for held in preview["held"]}
    reasons = {".labeled:0:2": "JSON", ".labeled:0:3": "rolled back", ".labeled:0:99": "large", ".forum:0:1": "type"}
    assert held.keys() == reasons.keys()
    assert all(reasons[position] in held[position] for position in held)
    assert len(site.records("labeled")) == 7

    expected = {"ham": 2, "spam": 1, "nameless": 1, "foreign": 1}
    for _ in range(2):
        assert site.json("dead-letters", "--resend", "--yes")["sent"] == preview["sent"]
        assert site.documents() == expected
    assert [record.key for record in site.records("labeled") if record.value == overruled] == [b"k"] * 3
    assert len(site.records("forum")) == 2
    assert [(p["id"], p["status"] == "invalid") for p in site.predictions()] == [("d", True), *[("d", False)] * 2]
    site.wipe_redis()  # the first records are now within the limit, so relearning meets both them and their copies
    assert site.documents() == expected


def test_a_label_that_found_no_document_can_be_sent_again_once_there_is_one(site):
    site = site(f'late_wait = "0.1s"\n{MULTINOMIAL}', partitions=1)
    site.start_worker()
    site.learn([*LABELS, {"id": "late", "label": "spam"}])
    eventually(lambda: site.settle().models["default"].unmatched)
    site.predict([{"id": "late", "text": "win cash"}])
    for _ in range(2):
        assert site.json("dead-letters", "--resend", "--yes")["sent"] == {site.topic("labeled"): 1}
        assert site.documents() == {"ham": 1, "spam": 2}
    site.wipe_redis()
    assert site.documents() == {"ham": 1, "spam": 2}

    value = json.dumps({"text": "private", "author": "u7"}).encode()
    (sent,) = site.send("unlabeled", [value])
    letter = DeadLetter("too long then", sent.topic, 0, sent.offset, None, value)
    site.deployment.cluster.publish([letter.outgoing(site.topic("dead-letters"))])
    assert site.json("dead-letters", "--resend", "--topic", sent.topic)["sent"]
    site.run("erase", "--author", "u7", "--yes")
    assert not site.json("dead-letters", "--resend", "--topic", sent.topic, "--yes")["sent"]


def test_a_worker_reports_its_health_and_logs_no_text_or_password(servers, tmp_path):
    port = free_port()
    redis = RedisServer(tmp_path / "redis", arguments=("--requirepass", "hunter2"))
    url = redis.url.replace("//", "//:hunter2@")
    with (
        redis,
        Site(servers.brokers, url, tmp_path, f"metrics_port = {port}\n{MULTINOMIAL}") as site,
        httpx.Client(base_url=f"http://{HOST}:{port}", trust_env=False) as http,
    ):

        def metric(name, *labels):
            samples = (
                s for family in text_string_to_metric_families(http.get("/metrics").text) for s in family.samples
            )
            wanted = f"stream_nb_{name}", labels
            return next((s.value for s in samples if (s.name, tuple(s.labels.values())) == wanted), None)

        def status(path):
            try:
                return http.get(path).status_code
            except httpx.ConnectError:
                return None

        redis.stop()
        with subprocess.Popen(site.command_line("worker"), stderr=subprocess.PIPE, text=True) as worker:
            try:
                assert (eventually(lambda: status("/healthz")), status("/readyz"), status("/")) == (200, 503, 404)
                lines = [worker.stderr.readline()]
                redis.start()
                eventually(lambda: status("/readyz") == 200)
                private = [{"text": "confidential", "label": ["confidential", "too"]}, b"confidential"]
                site.send("labeled", [*LABELS, *private])
                eventually(lambda: metric("model_labels", "default") == 2)
                site.send("unlabeled", [*private, {"text": "confidential"}])
                expected = {
                    ("records_total", "labeled"): 4,
                    ("records_total", "unlabeled"): 3,
                    ("dead_letters_total", "labeled"): 2,
                    ("dead_letters_total", "unlabeled"): 1,
                    ("predictions_total", "default"): 3,
                    ("lag_records", "unlabeled"): 0,
                    ("model_features", "default"): 4,
                    ("model_ready", "default"): 1,
                }
                eventually(lambda: {key: metric(*key) for key in expected} == expected)
                assert metric("prediction_latency_seconds_count") >= 1

                redis.stop()  # it scores on with what it has, so it stays ready
                eventually(lambda: metric("replica_staleness_seconds", "default") > 1)
                assert status("/readyz") == 200
            finally:
                worker.terminate()
            lines += worker.stderr.readlines()
    assert all(json.loads(line).keys() >= {"time", "level", "message"} for line in lines)
    log = "".join(lines)
    assert [word in log for word in ("Redis", "dead-lettered", "confidential", "hunter2")] == [True, True, False, False]


@pytest.mark.parametrize("arguments", [["--help"], ["status"], ["preview"]])
def test_light_commands_load_neither_numba_nor_faust(site, arguments):
    site = site()
    site.admin.create_topics({site.topic("events"): {"num_partitions": 1, "replication_factor": 1}})
    site.send("events", [{"text": "hello"}])
    site.configure(f"[[inputs]]\ntopic = '{site.topic('events')}'\nkind = 'unlabeled'\n")
    command = [sys.executable, "-X", "importtime", *site.command_line(*arguments)[1:]]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert packages & {"click", "numba", "faust"} == {"click"}


@pytest.mark.parametrize("name", cli.commands)
def test_every_command_takes_config_and_has_an_example(name):
    shown = CliRunner().invoke(cli, [name, "--help"], terminal_width=200).stdout
    assert "--config" in shown
    assert re.search(rf"Example:.*stream-nb {name}", shown, re.DOTALL)
