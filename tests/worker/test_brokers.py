"""Ordinary events of a cluster of several brokers."""

import pytest

from benchmarks.faults.kafka_cluster import OFFSETS_TOPIC, PASSWORD, USER, acl
from stream_nb.errors import Unavailable
from stream_nb.service.admin.status import unlabeled_lag
from tests.deployment import MULTINOMIAL, Site, eventually
from tests.worker.probes import LABELS, ProbedWorker, stalls_named_by_doctor


@pytest.fixture
def site(kafka_cluster, servers, tmp_path):
    with Site(kafka_cluster.address, servers.redis_url, tmp_path, f"stall_timeout = 3\n{MULTINOMIAL}") as site:
        yield site


def login(kafka_cluster):
    security = {"security_protocol": "SASL_PLAINTEXT", "username": USER, "password": PASSWORD}
    return {"brokers": kafka_cluster.sasl_address} | {f"kafka__{name}": value for name, value in security.items()}


def test_a_client_outlives_its_coordinator_and_the_only_broker_that_it_was_given(kafka_cluster, site):
    group = site.deployment.group("predict")
    partition = next(iter(kafka_cluster.partitions(site.topic("unlabeled"))))
    cluster = site.deployment.cluster
    assert cluster.commit(group, {partition: 0})
    kafka_cluster.move_leaders(OFFSETS_TOPIC)
    assert cluster.commit(group, {partition: 1})
    assert cluster.committed(group)[partition].offset == 1

    coordinator = kafka_cluster.coordinator()
    first = ProbedWorker(site, brokers=coordinator.address, stall_timeout=30)
    site.learn(LABELS)
    coordinator.kill()
    kafka_cluster.wait_until_in_sync()
    second = ProbedWorker(site, stall_timeout=30)
    eventually(lambda: len(quietly(cluster.group_members, group) or ()) == 2)
    for number in range(3):
        site.send("labeled", [{"text": "more pills", "label": "spam"}, b"not JSON"], partition=number)
        site.send("unlabeled", [{"text": "pills"}], partition=number)
    eventually(lambda: quietly(site.documents) == {"spam": 4, "ham": 1})
    assert len(site.predictions()) >= 3
    assert len(site.records("dead-letters")) >= 3
    assert (first.running, second.running) == (True, True)


def quietly(call, *arguments):
    try:
        return call(*arguments)
    except Unavailable:
        return None


def test_a_worker_without_a_grant_says_so_and_goes_on_once_it_has_it(kafka_cluster, site):
    grants = acl("ALL", "TOPIC", f"{site.name}*"), acl("ALL", "GROUP", f"{site.name}*")
    denials = [
        (acl("WRITE", "TOPIC", site.topic("predictions"), "DENY"), {"text": "pills"}),
        (acl("WRITE", "TOPIC", site.topic("dead-letters"), "DENY"), b"not JSON"),
        (acl("READ", "TOPIC", site.topic("unlabeled"), "DENY"), {"text": "pills"}),
    ]
    sent = []

    def gets_through(document, cause):
        site.send("unlabeled", [document])
        sent.append(document)
        eventually(lambda: cause in worker.get("/readyz").text or not unlabeled_lag(site.deployment))
        return not unlabeled_lag(site.deployment)

    with kafka_cluster.acls(*grants):
        worker = ProbedWorker(site, **login(kafka_cluster))
        site.learn(LABELS)
        for denial, document in denials:
            worker.wait_until_ready()
            with kafka_cluster.acls(denial):
                cause = f"TopicAuthorizationFailedError: {denial.resource_pattern.resource_name}"
                eventually(lambda: not gets_through(document, cause))  # noqa: B023 (a broker may not have the rule yet)
                worker.wait_until_unready(cause)
                eventually(lambda: worker.metric("task_stalled", task="predict") == 1)  # committing may stall first
                eventually(lambda: f"(process {worker.pid})" in stalls_named_by_doctor(site))
            site.settle()
            assert len({prediction["id"] for prediction in site.predictions()}) == len(sent)
        worker.wait_until_ready()
        eventually(lambda: not stalls_named_by_doctor(site))
        assert len(site.records("dead-letters")) == sent.count(b"not JSON")

        with kafka_cluster.acls(acl("READ", "GROUP", f"{site.name}*", "DENY")):
            worker.wait_until_unready("GroupAuthorizationFailedError")
        assert site.learn([{"text": "more pills", "label": "spam"}]).models["default"].documents["spam"] == 2
        assert site.predict([{"text": "pills"}])[0]["label"] == "spam"
        worker.wait_until_ready()
