"""Finding the authors of labels that name none, from the documents that were scored under their ids."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from msgspec.structs import replace

from stream_nb.arrays import is_none
from stream_nb.clock import now
from stream_nb.errors import InvalidInput
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import TIMESTAMP, Claims
from stream_nb.service.deployment import Deployment
from stream_nb.service.late_labels.lookup import scored_documents
from stream_nb.service.learning.label_reader import completed_copy
from stream_nb.spec import milliseconds
from stream_nb.store.build import Build
from stream_nb.store.page_index import PageIndex

PAGE = 20_000  # ids looked up at once; each look-up reads the whole index
DUTY = 50  # pause this many times as long as the last step took


def scored_with_author(deployment: Deployment, ids: Iterable[str]) -> Iterator[tuple[str, list[Claim]]]:
    """Yield each of these ids that was scored with an author, and all of its scored versions."""
    keys, remaining = [key for log in deployment.logs("unlabeled") for key in log.keys], iter(ids)
    while page := list(islice(remaining, PAGE)):
        found: dict[str, list[Claim]] = {}
        for id, document in scored_documents(deployment, page, keys):
            found.setdefault(id, []).append(document)
        yield from ((id, versions) for id, versions in found.items() if any(version.author for version in versions))


def possible_authors(label: Claim, versions: Sequence[Claim]) -> set[str]:
    """Return the authors of the scored versions. Where topics share the id, the label's text picks among them."""
    logs = {version.log for version in versions if version.text == label.text}
    return {version.author for version in versions if version.author and (not logs or version.log in logs)}


def _without_author(claims: Claims, since: int = 0) -> list[str]:
    """Return the ids of the claims that name no author, and arrived from `since` on."""
    rows = np.flatnonzero(is_none(claims.authors) & (claims.numbers[:, TIMESTAMP] >= since))
    return list(map(claims.ids.__getitem__, rows.tolist()))


class AuthorFinder:
    """Publishes such labels again with their authors, so that an erasure finds them after the documents are gone."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._wait = deployment, milliseconds(deployment.settings.late_wait)
        self._steps: Iterator[bool] | None = None
        self._since, self._next_step = 0, 0.0
        self._seen: tuple[object, ...] = ()

    def run(self) -> None:
        """Take one short step, if the pause after the last one is over."""
        if (began := time.monotonic()) >= self._next_step:
            steps, self._steps = self._steps or self._round(), None  # after an error, the round begins again
            self._steps = steps if next(steps, False) else None
            self._next_step = began + DUTY * (time.monotonic() - began)

    def _round(self) -> Iterator[bool]:
        deployment, began = self._deployment, now()
        builds = {build.plan.recipe.learns: build for build in _live_builds(deployment)}
        states, indexed = [build.state() for build in builds.values()], deployment.recent.offsets()
        seen = indexed, [state.meta.paged for state in states]
        if not builds or not any(indexed.values()) or seen == self._seen:
            return
        ends = deployment.cluster.offsets(deployment.logs("labeled"), "end")
        ends |= deployment.cluster.offsets(deployment.logs("unlabeled"), "end")
        behind = max(sum(end - (state.offsets | indexed).get(key, 0) for key, end in ends.items()) for state in states)
        if behind > PAGE:
            return  # a backlog comes first
        for label_key, build in builds.items():
            ids: list[str] = []
            scanned, index = 0, PageIndex(build)
            for claims in index.scan_claims():
                ids += _without_author(claims, self._since)
                if len(ids) >= PAGE or (scanned := scanned + len(claims)) >= 10 * PAGE:
                    self._publish(label_key, index, dict(scored_with_author(deployment, ids)))
                    ids, scanned = [], 0
                    yield True
            self._publish(label_key, index, dict(scored_with_author(deployment, ids)))
        # A label may come before its document, so the latest ones are looked up again.
        self._since, self._seen = began - self._wait, seen

    def _publish(self, label_key: str, index: PageIndex, scored: Mapping[str, list[Claim]]) -> None:
        if not scored:
            return
        deployment, topic = self._deployment, self._deployment.settings.topic("labeled")
        logs = {log.name for log in deployment.logs("labeled")}  # an imported claim must not enter Kafka
        for histories in index.read_all(list(scored)):
            deployment.control.refresh()
            removals, copies = deployment.control.removals(), []
            for id, history in histories.items():
                versions = [version for version in scored[id] if not removals.cover(id, version)]
                for claim in history:
                    lacks_author = claim.has_document and claim.author is None and claim.log in logs
                    if lacks_author and len(authors := possible_authors(claim, versions)) == 1:
                        whole = replace(claim, author=authors.pop(), labels={label_key: claim.label})
                        if not removals.cover(id, whole):
                            copies.append(completed_copy(topic, id, whole, whole))
            with suppress(InvalidInput):  # too large for the topic; an erasure still finds it through the index
                deployment.cluster.publish(copies)


def _live_builds(deployment: Deployment) -> list[Build]:
    """Return no builds while any is being replaced, since the new one's ledger is not whole yet."""
    heads = [(catalog, catalog.head()) for catalog in deployment.catalogs.values()]
    if not all(head.live and not head.next for _, head in heads):
        return []
    return [build for catalog, head in heads if not (build := catalog.build(head.live)).plan.counts_only]
