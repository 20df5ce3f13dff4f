"""The batch loop with Vowpal Wabbit's logistic regression on words."""

from collections.abc import Iterable
from operator import attrgetter

import numpy as np
import pylibvw
from vowpalwabbit import Workspace

from benchmarks.peers.batch_loop import predictions_of, serve
from benchmarks.peers.common import Document, Prediction, read_job, words
from benchmarks.peers.production import serve_production

_TEXT = attrgetter("text")
_LOWER_WORDS = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256)).lower()


def line_of(text: str) -> str:
    """Return the text as an example line. Vowpal Wabbit splits on spaces, so ASCII needs no regular expression."""
    return "| " + (text.encode().translate(_LOWER_WORDS).decode() if text.isascii() else " ".join(words(text)))


def main() -> None:
    job = read_job()
    classes = sorted(set(job.labels))
    binary = len(classes) == 2
    task = "--link logistic" if binary else f"--oaa {len(classes)} --probabilities"
    trainer = Workspace(f"--quiet -b {18 if binary else 22} --loss_function logistic {task}")
    for text, target in zip(job.texts, map(classes.index, job.labels), strict=True):
        trainer.learn(f"{2 * target - 1 if binary else target + 1} {line_of(text)}")
    trainer.save("model.vw")
    options = "--quiet --testonly -i model.vw" + ("" if binary else " --probabilities")
    model = Workspace(options)

    def probabilities(model: Workspace, lines: Iterable[str]) -> np.ndarray:
        # The binding's own calls: the Python wrapper around them costs more than the prediction.
        parse, score, finish = model._parse, pylibvw.vw.predict, model._finish_example
        answer_of = pylibvw.example.get_simplelabel_prediction if binary else pylibvw.example.get_scalars
        answers = []
        for line in lines:
            (example,) = parse(line)
            score(model, example)
            answers.append(answer_of(example))
            finish(example)
        found = np.array(answers)
        return np.column_stack([1 - found, found]) if binary else found

    def predict(documents: list[Document]) -> list[Prediction]:
        return predictions_of(documents, classes, probabilities(model, map(line_of, map(_TEXT, documents))))

    if not job.harmless:
        return serve(job, predict)
    shadow = Workspace(options)

    def score_twice(texts: list[str]) -> list[np.ndarray]:
        lines = list(map(line_of, texts))
        return [probabilities(own, lines) for own in (model, shadow)]

    vocabulary = list({word for text in job.texts for word in words(text)})
    harm = -np.log(probabilities(model, map(line_of, vocabulary))[:, classes.index(job.harmless)])
    serve_production(job, classes, score_twice, dict(zip(vocabulary, harm.tolist(), strict=True)))


if __name__ == "__main__":
    main()
