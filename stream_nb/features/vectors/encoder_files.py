"""Finding an encoder's files, in a folder or on the Hugging Face Hub, and reading how it is to be run."""

from pathlib import Path
from typing import Any, NamedTuple

import httpx
import msgspec
from huggingface_hub import ModelCard, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from xxhash import xxh3_64

from stream_nb.errors import InvalidInput, Unavailable

# In order of preference, which must not depend on the processor: all workers have to run the same file.
_MODELS = [
    f"{folder}{name}.onnx" for name in ("model_quantized", "model_quint8_avx2", "model") for folder in ("onnx/", "")
]
_DESCRIPTIONS = [
    *("README.md", "config.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "*Pooling/config.json"),
]
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean", "max_tokens": "max"}
_LONGEST = 512  # tokens, for a model that states no length


class EncoderFiles(NamedTuple):
    commit: str | None  # None for a folder
    model: Path
    tokenizer: Path
    pooling: str
    length: int  # the most tokens that it reads at once
    lower_case: bool
    other_layers: list[str]  # that follow the pooling

    def digest(self) -> str:
        """Return a hash of all that decides the vectors."""
        digest = xxh3_64(repr((self.pooling, self.length, self.lower_case)).encode())
        # A large model keeps its weights in files beside it.
        for path in (self.tokenizer, *sorted(self.model.parent.glob(f"{self.model.name}*"))):
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        return digest.hexdigest()


def find_encoder(name: str, offline: bool = False) -> EncoderFiles:
    """Return the files of a folder, or of a repository such as "owner/model" or "owner/model@revision".

    `offline` takes a repository as far as it has been downloaded.
    """
    if (folder := Path(name).expanduser()).is_dir():
        commit, described = None, folder
    else:
        repository, _, revision = name.partition("@")
        folder = _download(repository, revision or None, [*_DESCRIPTIONS, "tokenizer.json"], offline)
        commit, described = folder.name, _with_pooling(folder, offline)
        next((one for one in _MODELS if (_download(repository, commit, [f"{one}*"], offline) / one).exists()), None)
    model = next((folder / model for model in _MODELS if (folder / model).exists()), None)
    if model is None or not (folder / "tokenizer.json").exists():
        raise InvalidInput(f"the encoder {name!r} lacks onnx/model.onnx or tokenizer.json; name one that has both")
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in _read(described / "modules.json")}
    settings = _read(described / "sentence_bert_config.json")
    limits = (
        _read(folder / "tokenizer_config.json").get("model_max_length"),
        _read(folder / "config.json").get("max_position_embeddings"),
    )
    return EncoderFiles(
        commit,
        model,
        folder / "tokenizer.json",
        _pooling(_read(described / modules.get("Pooling", "1_Pooling") / "config.json")),
        settings.get("max_seq_length") or min([_LONGEST, *filter(None, limits)]),
        settings.get("do_lower_case", False),
        sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}),
    )


def _with_pooling(folder: Path, offline: bool) -> Path:
    """Return the folder that says how to pool. A conversion to ONNX often leaves that with the original model."""
    if (folder / "modules.json").exists() or not (folder / "README.md").exists():
        return folder
    original = ModelCard.load(folder / "README.md").data.get("base_model")
    original = original[0] if isinstance(original, list) and original else original
    return _download(original, None, _DESCRIPTIONS, offline) if original else folder


def _pooling(config: dict[str, Any]) -> str:
    """Return the pooling that a configuration of sentence-transformers names, in its older form or its newer."""
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if "pooling_mode_" in key and on]
    return str(config.get("pooling_mode") or "+".join(_POOLINGS.get(flag, flag) for flag in flags) or "mean")


def _read(path: Path) -> Any:
    return msgspec.json.decode(path.read_bytes()) if path.exists() else {}


def _download(repository: str, revision: str | None, patterns: list[str], offline: bool) -> Path:
    try:
        with disable_progress_bars():  # which would show at every start, among a worker's logs
            found = snapshot_download(repository, revision=revision, allow_patterns=patterns, local_files_only=offline)
        return Path(found)
    except (HFValidationError, HfHubHTTPError, LocalEntryNotFoundError, httpx.TransportError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, HFValidationError) or (response is not None and response.status_code in (401, 403, 404)):
            raise InvalidInput(
                f"the encoder {repository!r} is neither a folder nor a model that Hugging Face lets you read; "
                "check its name and revision, or set HF_TOKEN"
            ) from None
        raise Unavailable(f"the encoder {repository!r} cannot be downloaded now ({type(error).__name__})") from None
