"""How long copies of users' text last outside the ledger."""

from collections.abc import Sequence

from kafka.admin import ConfigResource, ConfigResourceType

from stream_nb.cluster.client import Cluster
from stream_nb.service.deployment import Deployment


def topic_configs(cluster: Cluster, topics: Sequence[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    with cluster.admin() as admin:
        described = admin.describe_configs(resources, config_filter="all")["topic"]
    return {topic: {name: entry["value"] for name, entry in described.get(topic, {}).items()} for topic in topics}


def retention(configs: dict[str, str]) -> str:
    if "retention.ms" not in configs:
        return "for a time that these credentials may not read"
    milliseconds = int(configs["retention.ms"])
    if milliseconds < 0 or "delete" not in configs["cleanup.policy"]:
        return "for ever (unlimited retention)"
    days = milliseconds / 86_400_000
    return f"for {days:.3g} days (its retention)" if days >= 1 else f"for {24 * days:.3g} hours (its retention)"


def remaining_copies(deployment: Deployment) -> dict[str, str]:
    settings = deployment.settings
    holds = dict.fromkeys(settings.topics_of("labeled"), "the labeled records and their text, never learned again")
    holds |= dict.fromkeys(settings.topics_of("unlabeled"), "the documents that were scored")
    holds[settings.topic("predictions")] = "their ids, and words given as evidence"
    holds[settings.topic("dead-letters")] = "any of the records that were refused"
    holds[settings.topic("control")] = "hashes of the erased ids and authors"
    configs = topic_configs(deployment.cluster, list(holds))
    return {topic: f"keeps {what}, {retention(configs[topic])}" for topic, what in holds.items()} | {
        "earlier exports": "keep the text until you delete them; importing one here applies this erasure",
        "Redis's files": "keep the text until the next rewrite (BGREWRITEAOF) or snapshot, and so do their backups",
    }
