import numpy as np

from tests.test_vectors import documents, quality, trained


def test_classes_with_one_mean_are_told_apart_by_a_curved_border():
    def crossed(count, seed):
        vectors = np.random.default_rng(seed).normal(size=(count, 8))
        return [
            {"id": str(at), "vector": v.tolist(), "label": "ab"[int(v[0] * v[1] > 0)]} for at, v in enumerate(vectors)
        ]

    model = trained(crossed(600, 0))
    found = quality(model, crossed(2000, 1))
    assert found.accuracy > 0.85
    assert found.calibration_error < 0.05


def test_words_that_say_nothing_do_not_weaken_a_vector():
    def loss(with_words):
        def made(count, seed):
            texts = (own["text"] for own in documents(count, seed + 100))
            own = documents(count, seed, parts=["vector"])
            return [{**one, "text": text} for one, text in zip(own, texts, strict=True)] if with_words else own

        return sum(quality(trained(made(250, seed)), made(1000, 9)).log_loss for seed in range(4))

    assert loss(True) < 1.05 * loss(False)


def test_words_that_only_seem_to_say_something_of_a_hundred_labels_give_way_to_a_weak_vector():
    def loss(with_words):
        def made(count, seed):
            rng, own = np.random.default_rng(seed), documents(count, seed, signal=0.6, parts=["vector"])
            texts = (" ".join(f"w{word}" for word in rng.zipf(1.3, 15) % 500) for _ in own)
            return [{**one, "text": text} for one, text in zip(own, texts, strict=True)] if with_words else own

        return sum(quality(trained(made(100, seed)), made(1000, 99)).log_loss for seed in range(6))

    assert loss(True) < 1.04 * loss(False)
