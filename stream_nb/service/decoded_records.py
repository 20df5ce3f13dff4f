"""Decodes what `Cluster.read` yields, a page at a time: an input's decoder is slow on single records."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from stream_nb.kafka.paging import in_pages
from stream_nb.messages.decoding import Decoder
from stream_nb.messages.inputs import Message
from stream_nb.messages.raw_records import ListedRecords
from stream_nb.partitions import topic_of

PAGE = 1000


def valid_messages(
    decoders: Mapping[str, Decoder[Message]], keyed: Iterable[tuple[str, Any]]
) -> Iterator[tuple[str, Any, Message]]:
    """Yield the partition key, record and message of each record that is not a tombstone, skipped or invalid."""
    for key, pairs in groupby(keyed, itemgetter(0)):
        for page in in_pages((record for _, record in pairs if record.value is not None), PAGE):
            messages, errors, rows, _ = decoders[topic_of(key)].decode_all(ListedRecords.of(page))
            yield from ((key, page[row], messages[index]) for index, row in enumerate(rows) if index not in errors)
