"""SASL OAUTHBEARER and MSK IAM, and the documented ACLs, on a broker with an authorizer."""

import base64
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote_plus, urlsplit

import pytest

from benchmarks.faults.kafka_cluster import USER, KafkaCluster, acl
from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.kafka.client import Cluster
from stream_nb.kafka.tokens import PROVIDER, token_options
from stream_nb.local.process import HOST
from stream_nb.local.sample import moderation_sample
from stream_nb.service.admin.doctor import examine
from stream_nb.settings import KafkaSecurity, Settings, load_settings
from tests.deployment import MULTINOMIAL, Site, digest_of, eventually

SECRET, LIFETIME = "hunter2 +/:%", 6
LABELS = moderation_sample(60)


def unsigned_token(**claims):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
    return b".".join([*parts, b""]).decode()


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode().split(":")
        known = list(map(unquote_plus, login)) == [USER, SECRET] and form["grant_type"] == ["client_credentials"]
        self.server.requests.append((self.path, form.get("scope")))
        token = unsigned_token(sub=USER, exp=time.time() + (-LIFETIME if self.path == "/expired" else LIFETIME))
        self.send_response(503 if self.server.down else 302 if self.path == "/moved" else 200 if known else 401)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        reply = {"access_token": token, "expires_in": LIFETIME}
        self.wfile.write(b"<html>" if self.path == "/page" else json.dumps(reply).encode())

    def do_GET(self):
        self.server.requests.append((self.path, None))

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer((HOST, 0), TokenEndpoint) as server:
        server.requests, server.down, server.url = [], False, f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """It accepts unsigned tokens, and closes a connection whose token has expired."""
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    login = f'{module} required unsecuredLoginStringClaim_sub="broker";'
    properties = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": login,
        "connections.max.reauth.ms": 3_600_000,
    }
    with KafkaCluster(tmp_path_factory.mktemp("oauth"), 1, authorizer=True, properties=properties) as cluster:
        yield cluster


def oauth(url, secret=SECRET):
    return KafkaSecurity("SASL_PLAINTEXT", "OAUTHBEARER", token_url=url, client_id=USER, client_secret=secret)


def documented_acls(name, input_topic):
    text = (Path(__file__).parents[2] / "docs" / "security.md").read_text(encoding="utf-8")
    for kind, names, operations in re.findall(r"^\| (Topic|Group) \| (.*?) \| (.*?) \|", text, re.MULTILINE):
        for resource in re.findall("`(.*?)`", names):
            for operation in operations.replace("DescribeConfigs", "DESCRIBE_CONFIGS").split(", "):
                resource = resource.replace("<name>", name).replace("[[inputs]]", input_topic)
                yield acl(operation.upper(), kind.upper(), resource)


def test_the_documented_acls_are_enough_while_tokens_come_and_go(broker, endpoint, servers, tmp_path):
    with Site(broker.address, servers.redis_url, tmp_path, partitions=1) as site:
        site.name, site.brokers = f"{site.name}x", broker.sasl_address  # so that the worker must create its topics
        decisions = f"{site.name}-decisions"
        site.admin.create_topics({decisions: {"num_partitions": 1}}, wait_for_metadata=True)
        broker.add_acls(*documented_acls(site.name, decisions))
        site.configure(
            f'[[inputs]]\ntopic = "{decisions}"\nkind = "labeled"\n{MULTINOMIAL}'
            f'[kafka]\nsecurity_protocol = "SASL_PLAINTEXT"\nsasl_mechanism = "OAUTHBEARER"\nscope = "kafka"\n'
            f'token_url = "{endpoint.url}"\nclient_id = "{USER}"\nclient_secret = "{SECRET}"\n'
        )
        site.brokers = broker.address  # for the test's own clients
        worker = site.start_worker()
        site.send(decisions, LABELS[:20])
        site.learn([b"a dead letter"])

        endpoint.down = True
        eventually(lambda: "gave no token (HTTP 503)" in worker.log.read_text())
        site.send("labeled", LABELS[20:40])
        endpoint.down = False
        eventually(lambda: not problems(site))
        file = tmp_path / "labels.jsonl"
        file.write_text("".join(json.dumps(label) + "\n" for label in LABELS[40:]))
        site.run("send", file)
        site.settle()
        assert site.predict([{"text": LABELS[0]["text"]}])[0]["status"] == "ok"
        site.run("erase", "--id", LABELS[40]["id"], "--yes", "--now")
        site.run("rebuild", "--wait")
        assert site.digest() == digest_of(LABELS[:40] + LABELS[41:], method="multinomial")
        assert len(site.json("dead-letters")["dead_letters"]) == 1
        assert worker.running
        assert "hunter2" not in worker.log.read_text()
        assert {tuple(scope) for _, scope in endpoint.requests} == {("kafka",)}

        worker.stop()
        taken = [("WRITE", "TOPIC", site.topic("predictions")), ("READ", "GROUP", f"{site.name}.learn")]
        with broker.acls(*(acl(*grant, "DENY") for grant in taken)):
            expected = f"lack Write on the topic {site.name}.predictions", f"lack Read on the group {site.name}.learn"
            eventually(lambda: all(lack in " ".join(problems(site)) for lack in expected))


def problems(site):
    return [found.message for found in examine(site.deployment) if found.level == "problem"]


@pytest.mark.parametrize(
    ("path", "secret", "expected"),
    [
        ("/", "hunter2 wrong", "gave no token .HTTP 401.*client_secret"),
        ("/moved", SECRET, "HTTP 302"),
        ("/page", SECRET, "no usable `access_token`"),
        ("/expired", SECRET, "refused the credentials"),
    ],
)
def test_a_failed_login_names_its_cause(broker, endpoint, path, secret, expected):
    cluster = Cluster(Settings(brokers=broker.sasl_address, kafka=oauth(endpoint.url + path, secret)))
    with pytest.raises(Unavailable, match=expected) as raised:
        cluster.topic_names()
    assert "hunter2" not in str(raised.value)
    assert {asked for asked, _ in endpoint.requests} == {path}


def test_a_token_is_reused_then_renewed_and_outlasts_a_short_outage(endpoint, monkeypatch):
    tokens, began = token_options(Settings(kafka=oauth(endpoint.url)))[PROVIDER], time.time()

    def token_after(seconds):
        monkeypatch.setattr(time, "time", lambda: began + seconds)
        return tokens.token()

    assert token_after(0) == token_after(2) != token_after(4)
    endpoint.down = True
    assert token_after(4) == token_after(9)
    assert len(endpoint.requests) == 3


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ('sasl_mechanism = "OAUTHBEARER"', "token_url"),
        ('token_url = "https://login.example"\nclient_id = "a"\nclient_secret = "hunter2"', "OAUTHBEARER"),
        (
            'sasl_mechanism = "OAUTHBEARER"\ntoken_url = "http://a.example"\nclient_id="a"\nclient_secret="hunter2"',
            "https",
        ),
        ('sasl_mechanism = "AWS_MSK_IAM"\nsecurity_protocol = "SSL"', "SASL"),
        ('sasl_mechanism = "AWS_MSK_IAM"', "aws_region"),
    ],
)
def test_settings_that_cannot_log_in_safely_are_refused(tmp_path, toml, expected):
    (file := tmp_path / "settings.toml").write_text(f"[kafka]\n{toml}")
    with pytest.raises(InvalidInput, match=expected) as raised:
        load_settings(file, {})
    assert "hunter2" not in str(raised.value)


def test_msk_iam_sends_a_url_signed_for_the_brokers_region(broker, monkeypatch, tmp_path):
    made_up = {
        "AWS_ACCESS_KEY_ID": "AKIDMADEUP",
        "AWS_SECRET_ACCESS_KEY": "hunter2",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    made_up |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(tmp_path / "absent"))
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in made_up.items():
        monkeypatch.setenv(name, value)
    # Signing is local, so this host is never contacted.
    msk = Settings(
        brokers="b-1.x.c2.kafka.eu-west-1.amazonaws.com:9098", kafka=KafkaSecurity(sasl_mechanism="AWS_MSK_IAM")
    )
    assert msk.kafka.protocol == "SASL_SSL"
    url = urlsplit(base64.urlsafe_b64decode(token_options(msk)[PROVIDER].token() + "==").decode())
    query = parse_qs(url.query)
    assert (url.netloc, query["Action"]) == ("kafka.eu-west-1.amazonaws.com", ["kafka-cluster:Connect"])
    assert re.fullmatch(r"AKIDMADEUP/\d{8}/eu-west-1/kafka-cluster/aws4_request", query["X-Amz-Credential"][0])

    # Apache Kafka cannot verify it, but must be offered it as an OAUTHBEARER token.
    local = KafkaSecurity("SASL_PLAINTEXT", "AWS_MSK_IAM", aws_region="eu-west-1")
    with pytest.raises(Unavailable, match="refused the credentials"):
        Cluster(Settings(brokers=broker.sasl_address, kafka=local)).topic_names()


def test_doctor_warns_of_single_replicas_and_unclean_elections(kafka_cluster, servers, tmp_path):
    with Site(kafka_cluster.address, servers.redis_url, tmp_path) as site:
        findings = lambda: [(f.level, f.message) for f in examine(site.deployment) if f.check == "replication"]  # noqa: E731
        assert findings() == [("ok", "the least replication is 3")]
        unclean = {"replication_factor": 2, "configs": {"unclean.leader.election.enable": "true"}}
        topics = {f"{site.name}-one": {"replication_factor": 1}, f"{site.name}-unclean": unclean}
        site.admin.create_topics(topics, wait_for_metadata=True)
        site.configure("".join(f'[[inputs]]\ntopic = "{topic}"\nkind = "unlabeled"\n' for topic in topics))
        expected = [f"replication is 1 for {site.name}-one", f"unclean elections are on for {site.name}-unclean"]
        eventually(
            lambda: [message.partition(",")[0] for level, message in findings() if level == "warning"] == expected
        )
