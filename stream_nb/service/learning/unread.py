"""Claims that are in Kafka, and that a build has not learned."""

from collections.abc import Iterator
from itertools import groupby

from stream_nb.kafka.paging import in_pages
from stream_nb.ledger.claim import Claim
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.label_reader import LabelReader
from stream_nb.store.build import Build

READ_AT_ONCE = 500


def unread_claims(deployment: Deployment, build: Build) -> Iterator[tuple[str, Claim]]:
    """Yield each one with its id, even if a removal covers it."""
    reached, reader, label_key = build.state().offsets, LabelReader(deployment), build.plan.recipe.learns
    ends = deployment.cluster.offsets(deployment.logs("labeled"), "end")
    found = deployment.cluster.read((key, reached.get(key, 0), end) for key, end in ends.items())
    for key, pairs in groupby(found, key=lambda pair: pair[0]):
        for records in in_pages((record for _, record in pairs), READ_AT_ONCE):
            _, claims = reader.read_parsed(key, records).claims(label_key)
            yield from zip(claims.ids, claims, strict=True)
