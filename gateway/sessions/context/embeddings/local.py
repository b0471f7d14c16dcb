"""An embedding model in ONNX form, which runs in this process."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from channels import http, proxy
from gateway.agent.models.protocol import ModelError

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER = ("tokenizer.json",)
_MAX_TOKENS = 256


class LocalModel:
    """Embeds a text as the mean of its tokens' vectors. Loading and embedding both block."""

    def __init__(self, name: str, config_folder: Path) -> None:
        """Load a folder's model, or else the Hugging Face hub's of that name. Raises only `ModelError`."""
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            advice = "pip install '/path/to/the/clone[embeddings]'"
            raise ModelError("unavailable", f"The local model needs Baton's embeddings extra: {advice}") from None
        try:
            weights, tokenizer = (_file(name, config_folder, choices) for choices in (_WEIGHTS, _TOKENIZER))
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1  # the other cores are for the chats
            options.log_severity_level = 3
            onnxruntime.disable_telemetry_events()
            self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(tokenizer))
            with weights.open("rb") as file:
                self.digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        except Exception as error:  # these libraries have no common base class
            raise ModelError("unavailable", f"The local model {name} could not be loaded: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)

    def embed(self, text: str) -> NDArray[np.float32]:
        """One text at a time, since in a quantized model the texts of a batch change each other's vectors."""
        ids = np.array([self._tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        try:
            output = self._session.run(None, {each.name: inputs[each.name] for each in self._session.get_inputs()})[0]
        except Exception as error:
            raise ModelError("rejected", f"The local model failed: {error!r}") from None
        return np.asarray(output.reshape(-1, output.shape[-1]).mean(axis=0), np.float32)


def _file(name: str, config_folder: Path, choices: tuple[str, ...]) -> Path:
    """The first of these files that the model has. The hub is asked only if none was downloaded before."""
    if (folder := config_folder / Path(name).expanduser()).is_dir():
        if found := [folder / choice for choice in choices if (folder / choice).is_file()]:
            return found[0]
        raise FileNotFoundError(f"{folder} has no {' or '.join(choices)}")
    if name.startswith((".", "/", "~")):
        raise FileNotFoundError(f"there is no folder {folder}")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for choice in choices:
        if isinstance(cached := try_to_load_from_cache(name, choice), str):
            return Path(cached)
    _follow_proxy_policy()
    for choice in choices:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(name, choice))
    raise FileNotFoundError(f"the hub has no {' or '.join(choices)} for it")


def _follow_proxy_policy() -> None:
    """Give the hub's SDK our client. Its own knows no `.env`, and sends loopback to a proxy."""
    import httpx
    import httpx2
    from huggingface_hub import constants, errors, set_client_factory

    if constants.HF_HUB_OFFLINE:  # its own client is what refuses to connect
        return
    library = httpx2 if issubclass(errors.HfHubHTTPError, httpx2.HTTPError) else httpx
    set_client_factory(lambda: http.blocking_client(library))
    constants.HF_HUB_DISABLE_XET |= proxy.is_any_set()  # Xet downloads with a client of its own
