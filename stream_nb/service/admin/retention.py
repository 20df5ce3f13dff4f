"""How long copies of users' text last outside the ledger."""

from stream_nb.kafka.client import topic_configs
from stream_nb.service.deployment import Deployment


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
