"""The upkeep's check of the sources, on a ledger in Redis."""

from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.ledger.exclusions import Removals, Rollback
from stream_nb.service.upkeep.source_watch import SourceWatch
from stream_nb.spec import ModelSpec
from stream_nb.store.follower import Follower
from stream_nb.store.ledger import RedisLedger
from tests.deployment import eventually
from tests.ledger.test_sources import generated, honest, passed
from tests.store.builds import LOG, staging


def test_a_flag_is_stored_and_a_rollback_clears_it_at_once(database):
    spec, messages = ModelSpec(), honest(4, 200) + passed(generated(100, 99, source="bad"))
    claims = [Claim(row, LOG, 0, row, row, m["source"], m["label"], m["text"]) for row, m in enumerate(messages)]
    watch = SourceWatch("default", 1)
    with staging(database, spec) as build:
        ledger = RedisLedger(Follower(build, spec), lambda below: Removals([Rollback(10**6, {}, "bad")] * below))
        ledger.fill([Claims.of(list(map(str, range(len(claims)))), claims)])
        watch.run(ledger, in_command=True)
        assert build.source_check() is None
        check = eventually(lambda: watch.run(ledger) or build.source_check())
        assert check.flagged == ["bad"]
        watch.run(ledger)
        assert build.source_check() == check
        ledger.remove(1)
        watch.run(ledger, in_command=True)
        assert build.source_check().flagged == []
        build.delete()
        assert build.source_check() is None
