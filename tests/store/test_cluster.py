"""Redis Cluster: any node will do, and nothing is lost or counted twice when slots move or a primary dies."""

from contextlib import closing

import pytest

from stream_nb.errors import Unavailable
from stream_nb.local.process import HOST, free_port
from stream_nb.local.sample import moderation_sample
from stream_nb.service.admin.doctor import examine
from stream_nb.store import connection
from stream_nb.store.connection import Database
from tests.deployment import Site, digest_of, eventually

LABELS = moderation_sample(400)


def test_every_node_leads_to_the_shard_of_a_key(redis_cluster, monkeypatch):
    key, nodes = "{some}:key", redis_cluster.nodes
    for count, node in enumerate(nodes, 1):
        with closing(Database(f"redis://{HOST}:{free_port()},{HOST}:{node.port}")) as database:
            assert database.shard_of(key).call("INCR", key) == count
            assert len(database.primaries()) == 3

    with closing(Database(redis_cluster.url)) as database:
        shard, source = database.shard_of(key), redis_cluster.primary_of(key)
        assert shard.run_id() == source.call("INFO")["run_id"]
        monkeypatch.setattr(connection, "REDIRECTIONS", 3)
        with redis_cluster.moving_slot(key) as target, pytest.raises(Unavailable, match="being moved"):
            shard.together(("INCR", key), ("INCR", "{some}:absent"))
        shard.together(("INCR", key), ("INCR", "{some}:absent"))
        assert shard.call("MGET", key, "{some}:absent") == [b"7", b"1"]
        assert shard.run_id() == target.call("INFO")["run_id"]


def test_a_worker_goes_on_through_a_resharding_and_a_failover(servers, redis_cluster, tmp_path):
    with Site(servers.brokers, redis_cluster.url, tmp_path) as site:
        by_shard = {redis_cluster.primary_of(f"{{{site.name}:m{number}}}"): f"m{number}" for number in range(50)}
        models = list(by_shard.values())
        site.configure("".join(f'[models.{name}]\nmethod = "multinomial"\nlearns = "spam"\n' for name in models))
        worker = site.start_worker()
        site.learn(LABELS[:100])
        assert [bool(node.call("KEYS", f"*{name}}}:head")) for node, name in by_shard.items()] == [True] * 3

        with redis_cluster.moving_slot(f"{{{site.name}:{models[0]}}}"), redis_cluster.moving_slot(site.name):
            site.send("labeled", LABELS[100:200])
            site.send("unlabeled", [{"id": label["id"], "text": label["text"]} for label in LABELS[300:]])
            eventually(lambda: len(site.predictions()) >= 300)
        site.settle()

        primary = redis_cluster.primary_of(f"{{{site.name}:{models[1]}}}")
        site.send("labeled", LABELS[200:300])
        primary.kill()
        site.send("labeled", [{**label, "text": None} for label in LABELS[300:]])
        redis_cluster.fail_over(primary)
        faults = lambda: [found.message for found in examine(site.deployment) if found.level != "ok"]  # noqa: E731
        eventually(lambda: ["has no replica" in fault for fault in faults()] == [True])
        for name in models:
            eventually(lambda: site.digest(name) == digest_of(LABELS, method="multinomial"))  # noqa: B023
        assert worker.running

        redis_cluster.primaries[-1].call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        assert f":{redis_cluster.primaries[-1].port} is allkeys-lru" in " ".join(faults())
