"""Running a sentence encoder with ONNX Runtime. Needs the extra `encoder`."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from stream_nb.arrays import Floats, Singles
from stream_nb.errors import InvalidInput, Unavailable
from stream_nb.features.vectors.encoder_files import find_encoder

MOST_WINDOWS = 8  # of a long text, spread evenly from its start to its end
_POOLED_OUTPUT = "sentence_embedding"
_POOLINGS: dict[str, Callable[[Singles], Singles]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "cls": lambda tokens: tokens[0],
    "lasttoken": lambda tokens: tokens[-1],
}


class Encoder:
    """Thread-safe. It runs on the calling thread, without the GIL."""

    def __init__(self, name: str, offline: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a worker has one core, and waiting threads would spin
        options.log_severity_level = 4
        options.add_session_config_entry("session.x64quantprecision", "1")  # else sums overflow without VNNI
        try:
            files = find_encoder(name, offline)
            self._tokenizer = Tokenizer.from_file(str(files.tokenizer))
            self._session = onnxruntime.InferenceSession(files.model, options, ["CPUExecutionProvider"])
        except (InvalidInput, Unavailable):
            raise
        except Exception as error:  # the libraries have no common class of errors
            raise InvalidInput(f"the encoder {name!r} is damaged ({error}); fetch it again") from None
        self.commit, self.digest, self._lower_case = files.commit, files.digest(), files.lower_case
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(files.length)
        self._inputs = [node.name for node in self._session.get_inputs()]
        outputs = [node.name for node in self._session.get_outputs()]
        if _POOLED_OUTPUT in outputs:
            self._output, pool = _POOLED_OUTPUT, None
        elif files.pooling in _POOLINGS and not files.other_layers:
            self._output, pool = outputs[0], files.pooling
        else:
            step = ", ".join(files.other_layers) or f"{files.pooling} pooling"
            raise InvalidInput(f"the encoder {name!r} needs a step that its ONNX model lacks ({step}); name another")
        self._pool = _POOLINGS[pool] if pool else None
        try:
            self.encode("a trial")  # so that it fails now, and not with every label
        except Exception as error:
            raise InvalidInput(f"the encoder {name!r} cannot be run on a text ({error!r}); name another") from None

    def encode(self, text: str) -> Floats:
        """Return the text's vector. For a long text, that is the sum of its windows' unit vectors times their lengths.

        Texts are run one at a time. A quantised model scales a batch as a whole, so a text's vector would depend on
        its neighbours.
        """
        first = self._tokenizer.encode(text.lower() if self._lower_case else text)
        windows = [first, *first.overflowing]
        if len(windows) > MOST_WINDOWS:
            windows = [windows[round(place)] for place in np.linspace(0, len(windows) - 1, MOST_WINDOWS)]
        return np.asarray(sum(len(window) * self._unit_vector(window.ids) for window in windows), float)

    def _unit_vector(self, tokens: list[int]) -> Singles:
        ids = np.array([tokens], np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(len(tokens))[None],
        }
        output = self._session.run([self._output], {name: given[name] for name in self._inputs})[0][0]
        vector = self._pool(output) if self._pool else output
        return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-30))


def obtain_encoder(name: str, digest: str | None) -> Encoder:
    """Return the encoder. If the files at hand have this `digest`, the hub is not asked, which can take minutes."""
    with suppress(InvalidInput, Unavailable):
        if digest and (encoder := Encoder(name, offline=True)).digest == digest:
            return encoder
    try:
        return Encoder(name)
    except Unavailable:  # the library turns to its downloads after only some failures, and not after a proxy's
        with suppress(InvalidInput, Unavailable):
            return Encoder(name, offline=True)
        raise
