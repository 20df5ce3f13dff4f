"""Reading the labeled topics outside the learners' group, in slices."""

from collections.abc import Iterable, Iterator

from stream_nb.kafka.client import Range, TopicInstance
from stream_nb.kafka.paging import PAGE_BYTES
from stream_nb.kafka.records import PartitionFetch
from stream_nb.partitions import PartitionKey
from stream_nb.service.deployment import Deployment
from stream_nb.service.learning.slices import Slice

PAGE = 2000


def read_slices(deployment: Deployment, ranges: Iterable[Range], aborted: bool = False) -> Iterator[tuple[str, Slice]]:
    """Yield what Kafka still holds in these ranges, but for tombstones. Each slice is of one partition, by its key."""
    for span, batches in deployment.cluster.poll(ranges, aborted, whole_batches=True):
        rest: Slice | None = slice_of(deployment, span[0], PartitionFetch.of_batches(span, batches))
        while rest and rest.size:
            page, rest = rest.split(PAGE, PAGE_BYTES)
            yield span[0], page


def slice_of(deployment: Deployment, key: str, fetch: PartitionFetch) -> Slice:
    """Return the records of a fetch from the partition with this key, but for tombstones."""
    log = TopicInstance(fetch.topic, PartitionKey.parse(key).instance, 0)
    whole = Slice.merging(log, [fetch], deployment.settings.topic("labeled"))
    return whole.where(whole.has_value)
