"""TLS, SASL, passwords, Sentinel and Valkey, against real servers. Always native: each needs its own files."""

import asyncio
import json
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
import redis
import trustme
from aiokafka import AIOKafkaProducer
from cryptography.hazmat.primitives import serialization as forms
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.kafka.client import Cluster, Outgoing
from stream_nb.kafka.connection import connection_options
from stream_nb.local.own_process import ConsoleProcess, WorkerProcess
from stream_nb.local.process import HOST, free_port
from stream_nb.local.servers import KafkaServer, RedisServer
from stream_nb.service.admin.doctor import examine
from stream_nb.service.deployment import Deployment
from stream_nb.settings import KafkaSecurity, Settings, load_settings
from stream_nb.store.connection import Database
from tests.deployment import MULTINOMIAL, Site, digest_of, eventually
from tests.servers import valkey_server

PASSWORD, WRONG = "hunter2/p@ss:#", "hunter2-wrong"
ESCAPED = quote(PASSWORD, safe="")
LISTENERS = {"PLAINTEXT": "PLAINTEXT", "TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}
LABELS = [{"id": n, "text": f"word{n} {label}", "label": label} for n, label in enumerate(["ham", "spam"] * 10)]


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    server, client = authority.issue_cert(HOST), authority.issue_cert("client.example")
    blobs = {
        "ca": authority.cert_pem.bytes(),
        "other_ca": trustme.CA().cert_pem.bytes(),
        "server": pkcs8(server.private_key_pem.bytes()) + server.cert_chain_pems[0].bytes(),
        "cert": client.cert_chain_pems[0].bytes(),
        "key": client.private_key_pem.bytes(),
        "locked_key": pkcs8(client.private_key_pem.bytes(), PASSWORD),
    }
    for name, blob in blobs.items():
        (directory / name).write_bytes(blob)
    return SimpleNamespace(**{name: str(directory / name) for name in blobs})


def pkcs8(key, password=None):
    """The only form of key that Kafka reads."""
    lock = forms.BestAvailableEncryption(password.encode()) if password else forms.NoEncryption()
    return forms.load_pem_private_key(key, None).private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, lock)


@pytest.fixture(scope="module")
def brokers(pem, tmp_path_factory):
    """One Kafka's address, by listener."""
    addresses = {name: f"{HOST}:{free_port()}" for name in LISTENERS}
    properties = {
        "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
        "listener.security.protocol.map": ",".join(map(":".join, (LISTENERS | {"CONTROLLER": "PLAINTEXT"}).items())),
        "ssl.keystore.type": "PEM",
        # Kafka 2.8 reads a key from a file only if it has a password.
        "ssl.keystore.key": (key_and_chain := Path(pem.server).read_text().replace("\n", "\\n")),
        "ssl.keystore.certificate.chain": key_and_chain,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pem.ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasltls.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    }
    modules = "org.apache.kafka.common.security"
    for listener in ("sasl", "sasltls"):
        login = f'{modules}.plain.PlainLoginModule required user_alice="{PASSWORD}";'
        properties[f"listener.name.{listener}.plain.sasl.jaas.config"] = login
    for bits in (256, 512):
        login = f"{modules}.scram.ScramLoginModule required;"
        properties[f"listener.name.sasltls.scram-sha-{bits}.sasl.jaas.config"] = login
    with KafkaServer(tmp_path_factory.mktemp("kafka"), properties=properties):
        with closing(KafkaAdminClient(bootstrap_servers=addresses["PLAINTEXT"])) as admin:
            for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
                user = UserScramCredentialUpsertion("alice", mechanism, PASSWORD)
                assert admin.alter_user_scram_credentials([user]) == {"alice": None}
        yield addresses


def tls_arguments(pem, port):
    files = "--tls-cert-file", pem.server, "--tls-key-file", pem.server, "--tls-ca-cert-file", pem.ca
    return "--port", 0, "--tls-port", port, "--tls-replication", "yes", *files


def tls_query(pem):
    return f"ssl_ca_certs={pem.ca}&ssl_certfile={pem.cert}&ssl_keyfile={pem.key}"


@pytest.fixture(scope="module")
def valkey(pem, tmp_path_factory):
    """The address of one that wants TLS, a client certificate and a password, and that has no CONFIG."""
    port = free_port()
    arguments = *tls_arguments(pem, port), "--requirepass", PASSWORD, "--rename-command", "CONFIG", ""
    with RedisServer(tmp_path_factory.mktemp("valkey"), port, arguments, valkey_server()):
        yield f"{HOST}:{port}"


def kafka_ways(pem):
    alice = {"username": "alice", "password": PASSWORD}
    return {
        "tls": ("TLS", {"ca_file": pem.ca}),
        "mutual": ("MUTUAL", {"ca_file": pem.ca, "cert_file": pem.cert, "key_file": pem.key}),
        "plain": ("SASL", alice | {"security_protocol": "SASL_PLAINTEXT"}),
        "plain-tls": ("SASLTLS", alice | {"ca_file": pem.ca}),
        "scram-256": ("SASLTLS", alice | {"ca_file": pem.ca, "sasl_mechanism": "SCRAM-SHA-256"}),
        "scram-512": ("SASLTLS", alice | {"ca_file": pem.ca, "sasl_mechanism": "SCRAM-SHA-512"}),
    }


@pytest.mark.parametrize("way", ["tls", "mutual", "plain", "plain-tls", "scram-256", "scram-512"])
def test_both_kafka_libraries_connect(way, pem, brokers):
    listener, security = kafka_ways(pem)[way]
    settings = Settings(name="ways", partitions=1, brokers=brokers[listener], kafka=KafkaSecurity(**security))
    topic, sent = settings.topic("unlabeled"), [uuid.uuid4().bytes, uuid.uuid4().bytes * 20_000]

    async def as_the_agents_do():
        async with AIOKafkaProducer(**connection_options(settings)) as producer:
            await producer.send_and_wait(topic, sent[0])

    with closing(Cluster(settings)) as cluster:
        cluster.ensure_topics()
        asyncio.run(as_the_agents_do())
        cluster.publish([Outgoing(topic, None, sent[1])])
        assert [record.value for _, record in cluster.latest(topic, 2)] == sent


def test_one_setting_serves_the_worker_the_commands_and_the_console(pem, brokers, valkey, tmp_path):
    config, rows = tmp_path / "secure.toml", tmp_path / "rows.jsonl"
    config.write_text(
        f'name = "secure"\npartitions = 2\nbrokers = "{brokers["SASLTLS"]}"\n'
        f'redis_url = "rediss://:{ESCAPED}@{valkey}/0?{tls_query(pem)}"\n{MULTINOMIAL}'
        f'[kafka]\nsasl_mechanism = "SCRAM-SHA-512"\nusername = "alice"\npassword = "{PASSWORD}"\nca_file = "{pem.ca}"'
    )
    rows.write_text("\n".join(map(json.dumps, LABELS)))
    variables, said = {"STREAM_NB_CONFIG": str(config)}, []

    def run(*arguments):
        command = [sys.executable, "-m", "stream_nb", *arguments, "--config", config]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stdout + done.stderr
        said.append(done.stdout + done.stderr)
        return done.stdout

    with ExitStack() as stack:
        deployment = stack.enter_context(Deployment(load_settings(config, {})))
        worker = stack.enter_context(WorkerProcess(tmp_path / "worker", variables))
        console = stack.enter_context(ConsoleProcess(tmp_path / "console", variables, free_port()))
        run("send", rows)

        def predicted():
            answer = httpx.post(f"http://{HOST}:{console.port}/v1/predict", json={"text": "spam"}, trust_env=False)
            return answer.is_success and answer.json()["predictions"][0]["label"] == "spam"

        eventually(predicted)
        run("send", rows, "--unlabeled")
        eventually(lambda: len(list(deployment.cluster.latest("secure.predictions", None))) == len(LABELS))
        eventually(lambda: {finding.level for finding in examine(deployment)} == {"ok"})
        assert "Valkey" in run("doctor")
    assert "hunter2" not in "".join(said) + worker.log.read_text() + console.log.read_text()


def assert_clear(error, expected):
    assert expected in str(error)
    assert "\n" not in str(error)
    assert "hunter2" not in str(error)


def test_kafka_refusals_name_their_cause(pem, brokers):
    alice = {"username": "alice", "password": PASSWORD, "ca_file": pem.ca}
    wrong, unencrypted = alice | {"password": WRONG}, alice | {"security_protocol": "SASL_PLAINTEXT"}
    cases = [
        (brokers["SASLTLS"], wrong, "refused the credentials"),
        (brokers["SASLTLS"], wrong | {"sasl_mechanism": "SCRAM-SHA-256"}, "refused the credentials"),
        (brokers["SASL"], unencrypted | {"sasl_mechanism": "SCRAM-SHA-256"}, "`sasl_mechanism`"),
        (brokers["SASLTLS"], {"ca_file": pem.ca}, "credentials in [kafka]"),
        (brokers["TLS"], {}, "`security_protocol`"),
        (brokers["TLS"], {"ca_file": pem.other_ca}, "certificate is not trusted"),
        (brokers["TLS"].replace(HOST, "localhost"), {"ca_file": pem.ca}, "Hostname mismatch"),
        (brokers["MUTUAL"], {"ca_file": pem.ca}, "wants a client certificate"),
        (brokers["PLAINTEXT"], {"ca_file": pem.ca}, "TLS handshake"),
    ]

    def refusal(case):
        with closing(Cluster(Settings(brokers=case[0], kafka=KafkaSecurity(**case[1])))) as cluster:
            with pytest.raises(Unavailable) as raised:
                cluster.ensure_topics()
            return raised.value

    before = set(threading.enumerate())
    with ThreadPoolExecutor(len(cases)) as pool:  # each waits out the library's time-out
        errors = list(pool.map(refusal, cases))
    print(*errors, sep="\n")
    for error, case in zip(errors, cases, strict=True):
        assert_clear(error, case[2])
    assert set(threading.enumerate()) <= before, "a waiting worker would gain a thread with each attempt"


def test_unusable_certificate_files_are_refused_at_once(pem):
    for files in ({"ca_file": pem.key}, {"ca_file": "absent"}, {"cert_file": pem.cert, "key_file": pem.locked_key}):
        with pytest.raises(InvalidInput, match="cannot load the certificates"):
            Cluster(Settings(kafka=KafkaSecurity(**files)))


def test_redis_refusals_name_their_cause(pem, valkey):
    trusting = tls_query(pem)
    for url, expected in {
        f"rediss://:{WRONG}@{valkey}?{trusting}": "refused the credentials",
        f"rediss://{valkey}?{trusting}": "refused the credentials",
        f"rediss://:{ESCAPED}@{valkey}?{trusting.replace(pem.ca, pem.other_ca)}": "ssl_ca_certs",
        f"rediss://:{ESCAPED}@{valkey}?ssl_ca_certs={pem.ca}": "`redis_url`",
        f"redis://:{ESCAPED}@{valkey}": "`redis_url`",
    }.items():
        with closing(Database(url)) as database, pytest.raises(Unavailable) as raised:
            database.call("PING")
        print(raised.value)
        assert_clear(raised.value, expected)


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:{PASSWORD}@{HOST}:1",
        f"redis://hunter2:1/rest@{HOST}:1",
        f"redis://{HOST}:1?pasword=hunter2",
        f"redis+sentinel://{HOST}:1/main?sentinel_pasword=hunter2",
        f"redis+sentinel://:hunter2@{HOST}:1",
        f":hunter2@{HOST}:1",
    ],
)
def test_a_bad_redis_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput) as raised:
        Database(url)
    assert_clear(raised.value, "`redis_url` is not valid")


def test_a_worker_follows_a_sentinel_failover(pem, brokers, tmp_path):
    ports = [free_port() for _ in range(3)]
    secured = "--requirepass", PASSWORD, "--masterauth", PASSWORD, "--repl-diskless-sync-delay", 0
    watching = [("monitor", "main", HOST, ports[0], 1), ("auth-pass", "main", PASSWORD)]
    watching += [("down-after-milliseconds", "main", 1000), ("failover-timeout", "main", 2000)]
    sentinel_arguments = ["--requirepass", "hunter2-sentinel", "--appendonly", "no"]
    sentinel_arguments += [part for line in watching for part in ("--sentinel", *line)] + ["--sentinel"]
    own_arguments = [secured, (*secured, "--replicaof", HOST, ports[0]), sentinel_arguments]
    primary, replica, sentinel = (
        RedisServer(tmp_path / str(port), port, (*tls_arguments(pem, port), *arguments))
        for port, arguments in zip(ports, own_arguments, strict=True)
    )
    direct = f"rediss://:{ESCAPED}@{HOST}:{replica.port}?{tls_query(pem)}"
    hosts = f"{HOST}:{sentinel.port}"
    url = f"rediss+sentinel://:{ESCAPED}@{hosts}/main/0?{tls_query(pem)}&sentinel_password=hunter2-sentinel"

    with ExitStack() as stack:
        stack.enter_context(primary)
        stack.enter_context(replica)
        with redis.Redis.from_url(direct) as spare:
            eventually(lambda: spare.info("replication")["master_link_status"] == "up")
        stack.enter_context(sentinel)
        for wrong, expected in ((url + "x", "refused the credentials"), (url.replace("/main", "/mian"), "'mian'")):
            with closing(Database(wrong)) as database, pytest.raises(Unavailable) as raised:
                database.call("PING")
            print(raised.value)
            assert_clear(raised.value, expected)

        site = stack.enter_context(Site(brokers["PLAINTEXT"], direct, tmp_path, partitions=2))
        site.redis_url = url
        site.configure(MULTINOMIAL)
        worker = site.start_worker()
        site.learn(LABELS[:10])
        primary.kill()
        site.send("labeled", LABELS[10:])
        eventually(lambda: {finding.level for finding in examine(site.deployment)} == {"ok"})
        assert site.deployment.database.call("INFO", "server")["tcp_port"] == replica.port
        assert site.documents() == {"ham": 10, "spam": 10}
        assert site.digest() == digest_of(LABELS, method="multinomial")
        assert "hunter2" not in worker.log.read_text()
