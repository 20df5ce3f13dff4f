"""Refusals take little room in a process and in the control topic, and a replay still finds all of them."""

import random
from contextlib import suppress

import pytest
from kafka.admin import ConfigResource, ConfigResourceType

from stream_nb.errors import HistoryLost, Unavailable
from stream_nb.kafka import control, refusal_packing
from stream_nb.kafka.client import topic_configs
from stream_nb.kafka.control import ControlLog, Origin, Purge, Refusal
from stream_nb.kafka.refusal_packing import RefusalPacker
from stream_nb.ledger.exclusions import Erasure, Rollback
from tests.deployment import eventually


def test_old_refusals_leave_memory_and_are_read_again_for_a_replay(site, monkeypatch):
    monkeypatch.setattr(control, "KEPT_REFUSALS", 50)
    site = site()
    chance, keys = random.Random(0), ["labeled 1:0", "labeled 1:1"]
    places = chance.sample([(key, offset) for key in keys for offset in range(400)], 500)
    places.sort(key=lambda place: place[1] + chance.randrange(30))  # mostly in order, as learners meet them
    expected = {place: chance.choice(["too many classes", "wrong type"]) for place in places}
    refusals = [Refusal("old", {key: [offset]}, reason, "spam") for (key, offset), reason in expected.items()]
    site.deployment.control.publish([Origin("old", {}), *refusals[:300], Origin("new", {}), *refusals[300:]])

    log = ControlLog(site.deployment.cluster, site.topic("control"))
    log.refresh()
    assert len(log.refusals_for("old", "spam")) + len(log.refusals_for("new", "spam")) <= 100
    everywhere = [(key, offset) for key in keys for offset in range(410)]
    for model, own in ("old", expected), ("new", dict(list(expected.items())[:300])):
        assert list(map(log.refusals_for(model, "spam").get, everywhere)) == list(map(own.get, everywhere))


def configure_control(site, configs):
    site.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, site.topic("control"), configs)])


def trickle(model, offsets):
    return [Refusal(model, {f"labeled 1:{n % 2}": [n]}, f"reason {n % 3}", "spam") for n in offsets]


def decisions(site):
    log = ControlLog(site.deployment.cluster, site.topic("control"))
    log.refresh()
    log.require_whole()
    refused = {model: dict(log.refusals_for(model, "spam")) for model in log.origins}
    return refused, log.origins, log.removed_below, log.oldest_unpurged, vars(log.removals())


def test_packed_refusals_leave_the_topic_and_every_decision_stays(site, monkeypatch):
    monkeypatch.setattr(refusal_packing, "PACKED_AT_ONCE", 1500)
    site = site()
    cluster, log = site.deployment.cluster, site.deployment.control
    log.publish([Origin("old", {}), *trickle("old", range(5)), Origin("new", {}), *trickle("old", range(5, 1500))])
    log.publish([Rollback(1, {}, "bot"), Erasure(2, {}, ("id",)), *trickle("new", range(1500, 3000))])
    before = decisions(site)
    assert {model: len(refused) for model, refused in before[0].items()} == {"old": 1500, "new": 1505}

    for packer in RefusalPacker(cluster, log), RefusalPacker(cluster, log):  # the second, as after a restart
        packer.run()
        packer.run()
    assert decisions(site) == before
    configure_control(site, {"segment.ms": "100", "min.compaction.lag.ms": "0", "min.cleanable.dirty.ratio": "0"})

    def compacted():
        log.publish([Purge({})])  # so that the segment rolls
        return sum(b'"refusal"' in (record.value or b"") for record in site.records("control")) <= 5 + 18

    eventually(compacted)
    held = sum(len(record.value) for record in site.records("control") if b'"refusal"' in (record.value or b""))
    assert held < 6 * 3000  # four digits and a comma for each refused label, and little else
    assert decisions(site) == before


def test_nothing_is_packed_in_a_topic_that_is_not_compacted(site):
    site = site()
    configure_control(site, {"cleanup.policy": "delete"})
    cluster, log = site.deployment.cluster, site.deployment.control
    log.publish(trickle("old", range(1200)))
    eventually(lambda: topic_configs(cluster, [log.log.topic])[log.log.topic]["cleanup.policy"] == "delete")
    RefusalPacker(cluster, log).run()
    assert len(site.records("control")) == 1200


def test_a_control_topic_made_again_is_not_taken_for_a_truncated_one(site):
    site = site()
    log = site.deployment.control
    log.publish([Origin("old", {})])
    site.admin.delete_topics([site.topic("control")])

    def make_again_and_read():
        with suppress(Unavailable):
            site.deployment.cluster.ensure_topics()
            log.refresh()

    with pytest.raises(HistoryLost, match="deleted and made again"):
        eventually(make_again_and_read)
