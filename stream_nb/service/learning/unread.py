"""Claims that are in Kafka, and that a build has not learned."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from stream_nb.kafka.client import TopicInstance
from stream_nb.ledger.claim import Claim
from stream_nb.ledger.claim_batch import Claims
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.service.learning.stored_labels import read_slices
from stream_nb.store.build import Build


def unread_claims(deployment: Deployment, build: Build) -> Iterator[tuple[str, Claim]]:
    """Yield each one with its id, even if a removal covers it."""
    offsets, label_key = build.state().offsets, build.plan.recipe.learns
    for claims in _beyond(deployment, deployment.logs("labeled"), [offsets], [label_key]):
        yield from zip(claims.ids, claims, strict=True)


def unread_in_own_topic(
    deployment: Deployment, ids: set[str], offsets: Sequence[Mapping[str, int]], label_keys: Collection[str]
) -> Iterator[tuple[str, Claim]]:
    """Yield the claims on these ids that `<name>.labeled` holds beyond the lowest of these offsets."""
    logs = deployment.cluster.logs([deployment.settings.topic("labeled")])
    for claims in _beyond(deployment, logs, offsets, label_keys):
        wanted = claims.where(claims.among(ids))
        yield from zip(wanted.ids, wanted, strict=True)


def _beyond(
    deployment: Deployment, logs: list[TopicInstance], offsets: Sequence[Mapping[str, int]], label_keys: Collection[str]
) -> Iterator[Claims]:
    ends, reader = deployment.cluster.offsets(logs, "end"), LabelReader(deployment)
    ranges = [(key, min(reached.get(key, 0) for reached in offsets), end) for key, end in ends.items()]
    for _, page in read_slices(deployment, ranges):
        _, labeling = reader.read(page)
        yield from (labeling.claims(label_key)[1] for label_key in label_keys)
