"""Learning: each batch's words are summed, then added to Redis in one pipeline. A replay counts twice."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from redis import Redis

from benchmarks.peers.batch_loop import batches
from benchmarks.peers.common import read_job, words


def add_counts(redis: Redis, prefix: str, examples: Iterable[tuple[str, str]]) -> None:
    by_class = defaultdict(list)
    for text, label in examples:
        by_class[label].append(text)
    pipeline = redis.pipeline(transaction=False)
    for label, texts in by_class.items():
        counts, key = Counter(chain.from_iterable(map(words, texts))), f"{prefix}:words:{label}"
        for word, count in counts.items():
            pipeline.execute_command("HINCRBY", key, word, count)
        pipeline.hincrby(f"{prefix}:totals", label, counts.total())
        pipeline.hincrby(f"{prefix}:documents", label, len(texts))
    pipeline.execute()


def main() -> None:
    job = read_job()
    redis = Redis.from_url(job.redis_url)
    for _, documents in batches(job, "labeled", 50_000):  # the larger the batch, the more words repeat
        add_counts(redis, job.name, ((document.text, document.label) for document in documents))


if __name__ == "__main__":
    main()
