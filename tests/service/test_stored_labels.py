"""Reading whole batches gives the records that an ordinary consumer gets."""

import random
from contextlib import closing

from kafka import KafkaProducer

from stream_nb.service.learning import stored_labels
from stream_nb.service.learning.stored_labels import read_slices
from tests.deployment import eventually


def test_any_range_holds_its_own_records_whatever_their_batches(site, monkeypatch):
    site, chance, sent = site(), random.Random(0), []
    monkeypatch.setattr(stored_labels, "PAGE", 7)
    topic, cluster = site.topic("labeled"), site.deployment.cluster
    cluster.ensure_topics()
    for codec in (None, "gzip", "zstd"):
        options = {"transactional_id": site.name, "compression_type": codec, "linger_ms": 50}
        with closing(KafkaProducer(bootstrap_servers=site.brokers, **options)) as producer:
            producer.init_transactions()
            for aborted in (False, True, False):
                producer.begin_transaction()
                values = [chance.choice([None, b"", b"same " * 50, chance.randbytes(9)]) for _ in range(20)]
                futures = [producer.send(topic, value, b"key", partition=0) for value in values]
                sent += [(one.get(30).offset, value, aborted) for one, value in zip(futures, values, strict=True)]
                producer.abort_transaction() if aborted else producer.commit_transaction()
    (log,), last = cluster.logs([topic]), sent[-1][0] + 2  # past the last commit's marker
    eventually(lambda: cluster.offsets([log], "end")[log.key(0)] == last)
    cluster.delete_records({log.key(0): 5})

    for start, end in [(0, last), *(sorted(chance.sample(range(last + 1), 2)) for _ in range(20))]:
        for with_aborted in (False, True):
            pages = [page for _, page in read_slices(site.deployment, [(log.key(0), start, end)], with_aborted)]
            found = [pair for page in pages for pair in zip(page.offsets.tolist(), page.records.values(), strict=True)]
            assert found == [
                (offset, value)
                for offset, value, aborted in sent
                if max(start, 5) <= offset < end and value is not None and (with_aborted or not aborted)
            ]
            assert all(0 < page.size <= 7 for page in pages)
