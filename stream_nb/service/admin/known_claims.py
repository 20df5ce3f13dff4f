"""Looks up the claims on some ids, whether a worker has learned them yet or not."""

from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress

from stream_nb.errors import Unavailable
from stream_nb.ledger.claim import Claim
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.unread import unread_in_own_topic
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
    for id, claim in unread_in_own_topic(deployment, wanted, offsets, deployment.label_keys):
        if not removals.cover(id, claim):
            yield id, claim
    for build in filter(None, builds):
        for histories in index_of(build).read_all(list(wanted)):
            for id, history in histories.items():
                yield from ((id, claim) for claim in history if not removals.cover(id, claim))
