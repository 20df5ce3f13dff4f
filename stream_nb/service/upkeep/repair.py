"""Finding damaged keys in Redis, and repairing them from the ledger or from Kafka."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from stream_nb.errors import HistoryLost
from stream_nb.kafka.client import TopicInstance, partition_of
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.indexer import Indexer
from stream_nb.service.upkeep import builds
from stream_nb.store.audit import audit
from stream_nb.store.build import Build, Superseded
from stream_nb.store.catalog import Head
from stream_nb.store.damage import Damaged

log = logging.getLogger(__name__)

SHORTEST_PAUSE, LONGEST_PAUSE = 5.0, 600.0  # seconds between audits
AUDIT_DUTY = 50  # pause this many times as long as the last audit took


def audit_model(deployment: Deployment, model: str) -> None:
    """Raise `Damaged` if any key of the model is. This only reads."""
    catalog = deployment.catalogs[model]
    head = catalog.audit()
    for id in filter(None, (head.live, head.next)):
        audit(catalog.build(id))


def audit_index(deployment: Deployment) -> None:
    """Raise `Damaged` if any key of the late-label index is. This only reads."""
    deployment.recent.audit(lambda: deployment.cluster.offsets(deployment.logs("unlabeled"), "written"))


class _Schedule:
    def __init__(self) -> None:
        self._next = 0.0

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Yield whether an audit is due, and if so set the next one by the time that the block takes."""
        began = time.monotonic()
        due = began >= self._next
        yield due
        if due:
            self._next = began + min(max(SHORTEST_PAUSE, AUDIT_DUTY * (time.monotonic() - began)), LONGEST_PAUSE)


class ModelRepair:
    """Running two at once wastes work, but is safe."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._schedule = deployment, _Schedule()

    def run(self) -> None:
        """Make the quick checks of each model, or an audit if one is due, and repair what they find."""
        with self._schedule.turn() as due:
            found = [(model, damage) for model in self._deployment.catalogs for damage in self._check(model, due)]
        for _, (_, build, damage) in found:
            build.quarantine(damage)
        # If both builds are damaged, the next one comes last, and replacing it deals with the live one too.
        for model, (head, build, damage) in dict(found).items():
            _replace(self._deployment, model, head, build, damage)

    def _check(self, model: str, thorough: bool) -> Iterator[tuple[Head, Build, Damaged]]:
        """Mend the head, and yield each damaged build."""
        catalog = self._deployment.catalogs[model]
        try:
            head = catalog.audit()
        except Damaged as damage:
            log.warning("model %s: %s; writing it again", model, damage.finding)
            catalog.repair(damage)
            head = catalog.head()
        for build in (catalog.build(id) for id in (head.live, head.next) if id):
            with suppress(Superseded):
                # Look twice, since a failover in the middle of an audit can look like damage.
                if _damage_in(build, thorough) and (confirmed := _damage_in(build, thorough=True)):
                    yield head, build, confirmed


class IndexRepair:
    """For the late-label index, and the counters beside it."""

    def __init__(self, deployment: Deployment, logs: Mapping[str, TopicInstance]) -> None:
        self._deployment, self._indexer, self._schedule = deployment, Indexer(deployment, logs), _Schedule()
        self._scored: dict[str, int] = {}  # by partition, the predict group's offset at the last audit

    def run(self) -> None:
        deployment = self._deployment
        with self._schedule.turn() as due:
            if not due:
                return
            cleared = self._clear_damaged()
        committed = deployment.cluster.committed(deployment.group("predict"))
        keys = (key for found in deployment.logs("unlabeled") for key in found.keys)
        scored = {key: committed[partition_of(key)].offset for key in keys if partition_of(key) in committed}
        # A worker that predicts fills a gap only when the partition's next document comes, and none may.
        for key, offset in (scored if cleared else self._scored).items():
            self._indexer.note_reached(key, min(offset, scored.get(key, 0)))  # lower after a truncation
        self._indexer.flush()
        self._scored = scored

    def _clear_damaged(self) -> bool:
        """Return whether the index was cleared."""
        try:
            self._deployment.counters.read()
        except Damaged as damage:
            log.warning("%s; counting again from 0", damage.finding)
            self._deployment.counters.clear()
        try:
            audit_index(self._deployment)
        except Damaged as damage:
            log.warning("%s; indexing recent documents again from Kafka", damage.finding)
            self._deployment.recent.clear()
            return True
        return False


def _damage_in(build: Build, thorough: bool) -> Damaged | None:
    try:
        build.state()
        if thorough and (seal := audit(build)):
            build.set_seal(seal)
    except Damaged as damage:
        return damage
    return None


def _replace(deployment: Deployment, model: str, head: Head, build: Build, damage: Damaged) -> None:
    log.warning("model %s: %s; replacing its build", model, damage.finding)
    if build.id != head.learning:
        builds.abandon_damaged_live(deployment, model, head)
        return
    # A sound ledger comes first: it is faster than Kafka, which may no longer have every label.
    if damage.key not in (build.keys.meta, build.keys.offsets, build.keys.ledger):
        with suppress(Damaged):
            if not build.read_plan().counts_only:
                builds.recount_damaged(deployment, model, head)
                return
    try:
        builds.relearn(deployment, model, head)
    except HistoryLost as error:
        raise HistoryLost(f"{damage.finding}, and {error}") from None
