"""A process holds a bounded number of refusals, and still answers for all of them."""

import random

from stream_nb.kafka import control
from stream_nb.kafka.control import ControlLog, Origin, Refusal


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
