"""The local clusters do what the tests and the fault run rely on."""

from contextlib import closing

import pytest
import redis
from kafka import KafkaProducer
from kafka.errors import TopicAuthorizationFailedError

from benchmarks.faults.kafka_cluster import PASSWORD, USER, acl
from tests.deployment import eventually


def test_kafka_moves_leaders_enforces_grants_and_outlives_a_broker(kafka_cluster):
    def accepted():
        login = {"sasl_mechanism": "PLAIN", "sasl_plain_username": USER, "sasl_plain_password": PASSWORD}
        options = {"security_protocol": "SASL_PLAINTEXT", "enable_idempotence": False, "acks": "all", **login}
        with closing(KafkaProducer(bootstrap_servers=kafka_cluster.sasl_address, **options)) as producer:
            try:
                return producer.send("guarded", b"record").get(60)
            except TopicAuthorizationFailedError:
                return None

    def leader():
        (state,) = eventually(lambda: kafka_cluster.partitions("guarded")).values()  # a broker may not know it yet
        return state["leader_id"]

    with kafka_cluster.admin() as admin:
        admin.create_topics({"guarded": {"num_partitions": 1, "replication_factor": 3}})
    first = leader()
    kafka_cluster.move_leaders("guarded")
    assert eventually(lambda: leader() != first)
    assert not accepted()
    with kafka_cluster.acls(acl("WRITE", "TOPIC", "guard*")):
        kafka_cluster.brokers[leader()].kill()
        kafka_cluster.wait_until_in_sync()
        assert eventually(accepted).offset == 0


def test_redis_keeps_its_keys_through_a_resharding_and_failovers(redis_cluster):
    source = redis_cluster.primary_of("{a}")
    source.call("MSET", "{a}1", "one", "{a}2", "two")
    with redis_cluster.moving_slot("{a}") as target, pytest.raises(redis.exceptions.TryAgainError):
        source.call("MGET", "{a}1", "{a}2")
    assert redis_cluster.primary_of("{a}") is target is not source
    redis_cluster.fail_over(target)
    (promoted := redis_cluster.primary_of("{a}")).kill()
    assert promoted is redis_cluster.partner_of(target)
    redis_cluster.fail_over(promoted)
    assert target.call("MGET", "{a}1", "{a}2") == [b"one", b"two"]
