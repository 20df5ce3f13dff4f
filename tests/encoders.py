"""The encoder that the tests run, and folders made from its files."""

import json
from functools import cache

from stream_nb.features.vectors.encoder_files import find_encoder

ENCODER = "Xenova/all-MiniLM-L6-v2"

# Each topic's last text shares no word with the others.
FOOD = ["I cooked pasta for dinner", "the soup needs more salt", "we baked bread and cake", "tasty grilled sausages"]
MONEY = [
    "my bank raised its fees",
    "stocks fell on Monday",
    "that loan has high interest",
    "cheap mortgage refinancing",
]

files = cache(lambda: find_encoder(ENCODER))


def encoder_folder(path, length=256, **pooling):
    """The same network as another encoder, with this pooling."""
    (path / "1_Pooling").mkdir(parents=True, exist_ok=True)
    for name, source in (("model.onnx", files().model), ("tokenizer.json", files().tokenizer)):
        if not (path / name).exists():
            (path / name).symlink_to(source)
    (path / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": length}))
    return str(path)
