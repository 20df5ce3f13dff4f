"""Claims that are in Kafka, and that a build has not learned."""

from collections.abc import Iterator

from stream_nb.ledger.claim import Claim
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.service.learning.stored_labels import read_slices
from stream_nb.store.build import Build


def unread_claims(deployment: Deployment, build: Build) -> Iterator[tuple[str, Claim]]:
    """Yield each one with its id, even if a removal covers it."""
    reached, reader, label_key = build.state().offsets, LabelReader(deployment), build.plan.recipe.learns
    ends = deployment.cluster.offsets(deployment.logs("labeled"), "end")
    for _, page in read_slices(deployment, [(key, reached.get(key, 0), end) for key, end in ends.items()]):
        _, claims = reader.read(page)[1].claims(label_key)
        yield from zip(claims.ids, claims, strict=True)
