"""Finding the documents of labels that came without one."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from stream_nb.clock import now
from stream_nb.errors import InvalidInput
from stream_nb.kafka.client import Outgoing
from stream_nb.kafka.control import EVERY_MODEL, Refusal
from stream_nb.kafka.dead_letters import DeadLetter, send_dead_letters
from stream_nb.ledger.claim import Claim, Position
from stream_nb.ledger.late_labels import clashing_logs, document_for
from stream_nb.messages.inputs import Labeled, is_learnable
from stream_nb.partitions import PartitionKey, topic_of
from stream_nb.service import metrics
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.lookup import scored_documents
from stream_nb.service.learning.label_reader import LabelReader, completed_copy
from stream_nb.spec import milliseconds
from stream_nb.store.build import Build
from stream_nb.store.ledger import RedisLedger
from stream_nb.store.replica import Replica

PAGE = 2000
REPUBLISH_AFTER = 30.0  # seconds until a completed copy that no learner has read is published again
PATIENCE = 10.0  # seconds that a label waits for the index to catch up, before an older version is accepted
SEARCH_DUTY = 10  # pause this many times as long as the last search for missing documents took
NO_DOCUMENT = "no document was seen under this id; send the label with its `text` or `features`"


class Goal(NamedTuple):
    """Once the document index reaches `ends`, a search for `ids` covers all that had been sent by `set_at`."""

    ends: dict[str, int]
    ids: set[str]
    set_at: int


class LateLabels:
    def __init__(self, deployment: Deployment, replicas: Mapping[str, Replica]) -> None:
        self._deployment, self._replicas = deployment, replicas
        self._wait = milliseconds(deployment.settings.late_wait)
        self._published: dict[Position, float] = {}
        self._reader, self._noticed = LabelReader(deployment), dict[str, float]()
        self._goal: Goal | None = None
        self._next_search = 0.0

    def run(self) -> None:
        deployment, began = self._deployment, time.monotonic()
        heads = {name: catalog.head() for name, catalog in deployment.catalogs.items()}
        # A build that is catching up may yet meet the copies of its waiting claims.
        builds = {
            n: deployment.catalogs[n].build(head.live) for n, head in heads.items() if head.live and not head.next
        }
        states = [build.state() for build in builds.values()]
        if not any(state.waiting for state in states):
            self._goal, self._published = None, {}
            return
        again = began >= self._next_search
        if not again and not any(state.unsearched for state in states):
            return
        waiting: dict[str, int] = {}
        for build in builds.values():
            for id, since in build.waiting(unsearched_only=not again).items():
                waiting[id] = min(since, waiting.get(id, since))
        if self._goal is None:
            set_at = now()
            self._goal = Goal(deployment.cluster.offsets(deployment.logs("unlabeled"), "end"), set(waiting), set_at)
        goal, indexed = self._goal, deployment.recent.offsets()
        reached = not deployment.recent.capacity or all(indexed.get(k, 0) >= end for k, end in goal.ends.items())
        self._published = {at: when for at, when in self._published.items() if when > began - REPUBLISH_AFTER}

        # The version that a label means may still be on its way to the index.
        self._noticed = {id: self._noticed.get(id, began) for id in waiting if not waiting[id]}
        impatient = {id for id, when in self._noticed.items() if when < began - PATIENCE}
        due = [id for id in waiting if (reached and id in goal.ids) or waiting[id] or id in impatient]
        for ids in _pages(due):
            missing = self._complete(builds, ids, list(goal.ends))
            searched = {id: claims for id, claims in missing.items() if reached and id in goal.ids}
            for build in builds.values():
                build.mark_searched([id for id in searched if not waiting[id]], now())
            overdue = [id for id in searched if waiting[id] and waiting[id] + self._wait <= goal.set_at]
            self._give_up(builds, {id: searched[id] for id in overdue}, NO_DOCUMENT)
        if reached:
            self._goal = None
        if again:
            self._next_search = began + max(0.5, SEARCH_DUTY * (time.monotonic() - began))

    def _complete(self, builds: dict[str, Build], ids: list[str], keys: list[str]) -> dict[str, list[Claim]]:
        """Publish each late label whose document is found again, now with that document. Return the others."""
        deployment = self._deployment
        claims: dict[str, dict[Position, Claim]] = {}
        documents: dict[str, list[Claim]] = {}
        for name, build in builds.items():
            for page in self._replicas[name].follower(build).pages.read_all(ids):
                for id, history in page.items():
                    documents.setdefault(id, []).extend(claim for claim in history if claim.has_document)
                    for claim in history:
                        if claim.waits and claim.position not in self._published:
                            claims.setdefault(id, {})[claim.position] = claim
        removals, scored = deployment.control.removals(), dict[str, list[Claim]]()
        for id, document in scored_documents(deployment, list(claims), keys):
            scored.setdefault(id, []).append(replace(document, features=_learnable(document.features)))
        ambiguous: dict[str, dict[str, list[Claim]]] = {}  # by reason
        for id in list(claims):
            if reason := self._ambiguity(id, documents[id], scored.get(id, [])):
                ambiguous.setdefault(reason, {})[id] = list(claims.pop(id).values())
        for reason, refused in ambiguous.items():
            self._give_up(builds, refused, reason)

        missing, copies, topic = dict[str, list[Claim]](), [], deployment.settings.topic("labeled")
        for id, own in claims.items():
            labeled = [document for document in documents[id] if not removals.cover(id, document)]
            versions = [document for document in scored.get(id, ()) if not removals.cover(id, document)]
            for claim in own.values():
                if found := document_for(claim, labeled, versions):
                    copies.append((id, claim, completed_copy(topic, id, claim, found)))
                else:
                    missing.setdefault(id, []).append(claim)
        try:
            self._publish(copies)
        except InvalidInput:
            for id, claim, copy in copies:
                try:
                    self._publish([(id, claim, copy)])
                except InvalidInput as error:
                    self._give_up(builds, {id: [claim]}, f"its document cannot be learned: {error}")
        return missing

    def _ambiguity(self, id: str, labeled: list[Claim], scored: list[Claim]) -> str | None:
        """Return why a late label cannot be matched, if its id names different documents in different topics."""
        inputs = self._deployment.settings.inputs
        # A correction in `<name>.labeled` may well bring another text for the same document.
        versions = scored or [claim for claim in labeled if any(topic_of(claim.log) == one.topic for one in inputs)]
        prefixed = {source.topic for source in inputs if source.id_prefix and id.startswith(source.id_prefix)}
        if any(topic_of(version.log) in prefixed for version in versions):
            return None  # the prefix says which document it is, whichever topics carry it
        topics = sorted(set(map(topic_of, clashing_logs(versions))))
        if len(topics) < 2:
            return None
        return (
            f"its id names different documents in {' and '.join(topics)}; "
            "give each input an `id_prefix`, or send the label with its `text` or `features`"
        )

    def _publish(self, copies: list[tuple[str, Claim, Outgoing]]) -> None:
        for _, _, copy in copies:
            self._reader.check_copy(copy)
        self._deployment.cluster.publish(copy for _, _, copy in copies)
        self._published.update((claim.position, time.monotonic()) for _, claim, _ in copies)

    def _give_up(self, builds: dict[str, Build], claims: dict[str, list[Claim]], reason: str) -> None:
        if not claims:
            return
        deployment = self._deployment
        letters = {
            (key, claim.offset): _rewritten(id, claim, reason)
            for id, own in claims.items()
            for claim in own
            if (key := str(PartitionKey(claim.log, claim.partition)), claim.offset)
            not in deployment.control.refusals_for(EVERY_MODEL)
        }
        offsets: dict[str, list[int]] = {}
        for key, offset in letters:
            offsets.setdefault(key, []).append(offset)
        readable = {key for found in deployment.logs("labeled") for key in found.keys}
        for key, record in deployment.cluster.read_at({key: offsets[key] for key in readable & offsets.keys()}):
            names = deployment.decoders("labeled", Labeled)[record.topic].header_names
            headers = [header for header in record.headers if header[0] in names]
            letter = letters[key, record.offset]
            letters[key, record.offset] = letter._replace(key=record.key, value=record.value, headers=headers)
        send_dead_letters(deployment.cluster, deployment.settings.topic("dead-letters"), list(letters.values()))
        metrics.dead_letters.labels("labeled").inc(len(letters))
        deployment.control.publish([Refusal(EVERY_MODEL, offsets, reason)] if offsets else [])
        abandoned = frozenset(claim.position for own in claims.values() for claim in own)
        for name, build in builds.items():
            ledger = RedisLedger(self._replicas[name].follower(build), deployment.control.removals)
            ledger.revise(list(claims), abandoned=abandoned, tally="unmatched")


def _learnable(features: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the features without the values that scoring skipped as invalid."""
    return features and {name: value for name, value in features.items() if is_learnable(value)}


def _pages(ids: Sequence[str]) -> Iterator[list[str]]:
    remaining = iter(ids)
    return iter(lambda: list(islice(remaining, PAGE)), [])


def _rewritten(id: str, claim: Claim, reason: str) -> DeadLetter:
    """Return a dead letter made from the claim, for when Kafka no longer has its record."""
    value = msgspec.json.encode({"id": id, "labels": claim.labels, "source": claim.source, "time": claim.time})
    return DeadLetter(reason, topic_of(claim.log), claim.partition, claim.offset, None, value)
