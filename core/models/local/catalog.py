"""The models that muntin can download, and the paths of their weights and of the server."""

from pathlib import Path
from typing import NamedTuple

from ...config.loader import format_suggestion
from ...errors import MuntinError
from ...protocol.models import LocalModelInfo

SERVER_DOWNLOAD_MEGABYTES = 220


class WeightsSource(NamedTuple):
    repository: str  # A Hugging Face repository id.
    file_name: str | None  # A GGUF file in the repository, or None if its safetensors must be converted.
    size_megabytes: int
    description: str


LOCAL_MODEL_CATALOG = {
    "qwen3-4b": WeightsSource(
        "unsloth/Qwen3-4B-Instruct-2507-GGUF",
        "Qwen3-4B-Instruct-2507-Q4_K_M.gguf",
        2500,
        "a tool-trained model that needs 6 GB of memory",
    ),
    "smollm2-360m": WeightsSource(
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        None,
        730,
        "a tiny trial model, too weak for real work",
    ),
}


def get_server_path(local_model_directory: Path) -> Path:
    return local_model_directory / "llama.cpp" / "bin" / "llama-server"


def is_server_installed(local_model_directory: Path) -> bool:
    return (local_model_directory / "llama.cpp" / "installed").exists()


def get_weights_path(local_model_directory: Path, model_name: str) -> Path:
    return local_model_directory / "models" / f"{model_name.replace('/', '--')}.gguf"


def resolve_catalog_name(raw_name: str) -> str:
    """Return the catalog name for `raw_name`, which is a short name or a repository name."""
    for name, weights in LOCAL_MODEL_CATALOG.items():
        if raw_name.strip().lower() in (name, weights.repository.lower()):
            return name
    raise MuntinError(
        f"There is no local model {raw_name}. {format_suggestion(raw_name, LOCAL_MODEL_CATALOG)} "
        "Or give a GGUF file's path."
    )


def find_gguf_file(name_or_path: str) -> Path | None:
    """Return the GGUF file at `name_or_path`, or None if that is a name and not an absolute path."""
    path = Path(name_or_path).expanduser() if name_or_path.startswith("~/") else Path(name_or_path)
    if not path.is_absolute():
        return None
    if not path.is_file():
        raise MuntinError(f"There is no file {path}.")
    with path.open("rb") as weights_file:
        if weights_file.read(4) != b"GGUF":
            raise MuntinError(f"{path} is not a GGUF file.")
    return path


def get_download_megabytes(local_model_directory: Path, name_or_path: str) -> int:
    """Return the megabytes still to download to run `name_or_path`, a catalog model or a GGUF file."""
    server_megabytes = 0 if is_server_installed(local_model_directory) else SERVER_DOWNLOAD_MEGABYTES
    if (
        find_gguf_file(name_or_path)
        or get_weights_path(local_model_directory, model_name := resolve_catalog_name(name_or_path)).exists()
    ):
        return server_megabytes
    return server_megabytes + LOCAL_MODEL_CATALOG[model_name].size_megabytes


def list_local_models(local_model_directory: Path) -> tuple[LocalModelInfo, ...]:
    return tuple(
        LocalModelInfo(
            model_name, weights.description, get_download_megabytes(local_model_directory, model_name)
        )
        for model_name, weights in LOCAL_MODEL_CATALOG.items()
    )
