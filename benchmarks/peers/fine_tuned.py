"""Fine-tunes the whole encoder as a classifier. Reads a `Task` on standard input, and prints the logits."""

import sys

import msgspec
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

from benchmarks.peers.common import ORIGINAL_ENCODER

BATCH, EPOCHS, FEWEST_STEPS, LEARNING_RATE, LONGEST = 16, 2, 80, 1e-4, 64


class Task(msgspec.Struct):
    texts: list[str]
    labels: list[int]
    classes: int
    tested: list[str]
    seed: int


def main() -> None:
    task = msgspec.json.decode(sys.stdin.buffer.read(), type=Task)
    torch.manual_seed(task.seed)
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(ORIGINAL_ENCODER)
    model = AutoModelForSequenceClassification.from_pretrained(ORIGINAL_ENCODER, num_labels=task.classes)

    def run(texts: list[str], labels: torch.Tensor | None = None) -> torch.Tensor:
        inputs = tokenizer(texts, padding=True, truncation=True, max_length=LONGEST, return_tensors="pt")
        return model(**inputs, labels=labels)[0]

    steps, labels = max(FEWEST_STEPS, EPOCHS * len(task.texts) // BATCH), torch.tensor(task.labels)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    order = torch.cat([torch.randperm(len(labels)) for _ in range(steps * BATCH // len(labels) + 1)])
    model.train()
    for rows in order.split(BATCH)[:steps]:
        run([task.texts[row] for row in rows], labels[rows]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval()
    logits = torch.empty(len(task.tested), task.classes)
    with torch.inference_mode():
        for rows in torch.tensor(list(map(len, task.tested))).argsort().split(2 * BATCH):
            logits[rows] = run([task.tested[row] for row in rows])
    sys.stdout.buffer.write(msgspec.json.encode(logits.tolist()))


if __name__ == "__main__":
    main()
