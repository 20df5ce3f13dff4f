"""How topics and their partitions are named in Redis, the control topic and exports."""

from typing import NamedTuple


def instance_name(topic: str, topic_id: object) -> str:
    """Return the name of one instance of a topic. A topic that is deleted and created again gets another."""
    return f"{topic} {str(topic_id)[:8]}"


def topic_of(instance_or_key: str) -> str:
    """Return the topic of an instance name or a stored partition key. Kafka allows no space in a topic's name."""
    return instance_or_key.partition(" ")[0]


class PartitionKey(NamedTuple):
    """One partition of one instance of a topic. `str` gives its stored form.

    >>> key = PartitionKey.parse("chat.labeled 1f0c9a2e:3")
    >>> key.topic, key.partition, str(key)
    ('chat.labeled', 3, 'chat.labeled 1f0c9a2e:3')
    """

    instance: str  # from `instance_name`
    partition: int

    @classmethod
    def parse(cls, stored: str) -> "PartitionKey":
        instance, _, partition = stored.rpartition(":")
        return cls(instance, int(partition))

    @property
    def topic(self) -> str:
        return topic_of(self.instance)

    def __str__(self) -> str:
        return f"{self.instance}:{self.partition}"
