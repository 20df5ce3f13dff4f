"""From a labeled message to the claims that it makes."""

from collections.abc import Collection

from stream_nb.errors import InvalidInput
from stream_nb.messages import Labeled, as_name, claim_time, labels_of, learnable_features
from stream_nb.model.claims import Claim


def short_label_entry(entries: Collection[str]) -> str:
    """The entry of `labels` that `label` stands for, given the entries that the models learn."""
    return next(iter(entries)) if len(set(entries)) == 1 else "default"


def claims_of(
    message: Labeled, short_for: str, log: str, partition: int, offset: int, timestamp: int
) -> dict[str, Claim]:
    """One claim for each entry of the message's labels."""
    labels = labels_of(message, short_for)
    text, features = message.text, message.features and learnable_features(message.features)
    time = timestamp if message.time is None else claim_time(message.time, timestamp)
    source = None if message.source is None else as_name(message.source)
    author = None if message.author is None else as_name(message.author)
    kept_labels = None
    if text is None and features is None:
        if as_name(message.id) is None:
            raise InvalidInput("the message has no `text`, `features` or `id`, so there is nothing to label")
        kept_labels = labels
    claims = {}
    for entry, label in labels.items():
        claims[entry] = Claim(
            time, log, partition, offset, timestamp, source, label, text, features, author, kept_labels
        )
    return claims
