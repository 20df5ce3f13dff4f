"""The batch loop with Vowpal Wabbit's logistic regression on words."""

import numpy as np
import pylibvw
from vowpalwabbit import Workspace

from benchmarks.peers.batch_loop import predictions_of, serve
from benchmarks.peers.common import Document, Prediction, read_job, words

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
    model = Workspace("--quiet --testonly -i model.vw" + ("" if binary else " --probabilities"))

    # The binding's own calls: the Python wrapper around them costs more than the prediction.
    parse, score, finish = model._parse, pylibvw.vw.predict, model._finish_example
    answer_of = pylibvw.example.get_simplelabel_prediction if binary else pylibvw.example.get_scalars

    def predict(documents: list[Document]) -> list[Prediction]:
        answers = []
        for document in documents:
            (example,) = parse(line_of(document.text))
            score(model, example)
            answers.append(answer_of(example))
            finish(example)
        found = np.array(answers)
        return predictions_of(documents, classes, np.column_stack([1 - found, found]) if binary else found)

    serve(job, predict)


if __name__ == "__main__":
    main()
