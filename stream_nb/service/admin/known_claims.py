"""Looks up the claims on some ids, whether a worker has learned them yet or not."""

from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress

from stream_nb.errors import Unavailable
from stream_nb.ledger.claim import Claim
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.service.learning.stored_labels import read_slices
from stream_nb.store.build import Build
from stream_nb.store.page_index import PageIndex


def known_claims(
    deployment: Deployment,
    ids: Collection[str],
    index_of: Callable[[Build], PageIndex] = PageIndex,
    needs_redis: bool = True,
) -> Iterator[tuple[str, Claim]]:
    """Yield each claim on these ids that a model holds, or will learn from `<name>.labeled`. Some come twice.

    Unless it `needs_redis`, an outage of Redis means reading the topic from its start, which can take long.
    """
    builds: list[Build | None] = [None]
    with nullcontext() if needs_redis else suppress(Unavailable):
        builds = [catalog.learning() for catalog in deployment.catalogs.values()]
    # The offsets are taken first, so a claim that is learned meanwhile is found in one place or the other.
    offsets = [build.state().offsets if build else {} for build in builds]
    deployment.control.refresh()
    removals, wanted = deployment.control.removals(), set(ids)
    for id, claim in unread_claims(deployment, offsets, wanted, deployment.label_keys):
        if not removals.cover(id, claim):
            yield id, claim
    for build in filter(None, builds):
        for histories in index_of(build).read_all(list(wanted)):
            for id, history in histories.items():
                yield from ((id, claim) for claim in history if not removals.cover(id, claim))


def unread_claims(
    deployment: Deployment, offsets: list[dict[str, int]], ids: set[str], label_keys: set[str]
) -> Iterator[tuple[str, Claim]]:
    """Yield the claims on these ids that `<name>.labeled` holds beyond the lowest of these offsets."""
    settings, cluster, reader = deployment.settings, deployment.cluster, LabelReader(deployment)
    ends = cluster.offsets(cluster.logs([settings.topic("labeled")]), "end")
    ranges = [(key, min(reached.get(key, 0) for reached in offsets), end) for key, end in ends.items()]
    for _, page in read_slices(deployment, ranges):
        _, labeling = reader.read(page)
        for label_key in label_keys:
            claims = labeling.claims(label_key)[1]
            claims = claims.where(claims.among(ids))
            yield from zip(claims.ids, claims, strict=True)
