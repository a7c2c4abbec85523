"""Download llama.cpp and weights: `python -m … DIRECTORY [MODEL]`. Each output line reports progress."""

import asyncio
import fcntl
import hashlib
import logging
import shutil
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils.tqdm import tqdm
from rattler import VirtualPackage, install, solve

from ...paths import ensure_private_directory
from .catalog import LOCAL_MODEL_CATALOG, get_server_path, get_weights_path, is_server_installed
from .convert import SOURCE_FILE_NAMES, convert_to_gguf

_PROGRESS_REPORTS_PER_FILE = 20


async def install_server(local_model_directory: Path) -> None:
    print("Finding llama.cpp on conda-forge", flush=True)
    # The other Linux builds depend on gigabytes of GPU libraries. The default macOS build uses Metal.
    build_pattern = "*" if sys.platform == "darwin" else "cpu_*"
    records = await solve(
        ["conda-forge"], [f"llama.cpp >=9000 {build_pattern}"], virtual_packages=VirtualPackage.detect()
    )
    print(f"Installing llama.cpp: {sum(record.size or 0 for record in records) // 10**6} MB", flush=True)
    prefix = get_server_path(local_model_directory).parents[1]
    await install(records, prefix, cache_dir=local_model_directory / "packages", show_progress=False)
    (prefix / "installed").touch()
    shutil.rmtree(local_model_directory / "packages")


def download_file(repository: str, file_name: str, output_path: Path) -> None:
    """Download `file_name` to `output_path`, resuming a partial download with the same ETag.

    Raise `OSError` if the ETag is a SHA-256 digest that the file does not match.
    """
    if output_path.exists():
        return
    url = hf_hub_url(repository, file_name)
    metadata = get_hf_file_metadata(url, token=False)
    partial_path = ensure_private_directory(output_path.parent) / f"{output_path.name}.{metadata.etag}.part"
    with partial_path.open("ab") as output:
        http_get(
            url, output, resume_size=output.tell(), expected_size=metadata.size, tqdm_class=_DownloadProgress
        )
    with partial_path.open("rb") as downloaded_file:
        # The ETag of a large file is its SHA-256 digest.
        if (
            len(metadata.etag or "") == 64
            and hashlib.file_digest(downloaded_file, "sha256").hexdigest() != metadata.etag
        ):
            partial_path.unlink()
            raise OSError(f"{file_name} is damaged: its SHA-256 digest does not match")
    partial_path.rename(output_path)


class _DownloadProgress(tqdm):
    """Prints the progress of files over 10 MB as plain lines, instead of drawing a progress bar."""

    def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
        super().__init__(disable=True)  # type: ignore[no-untyped-call]
        self._total_bytes, self._downloaded_bytes, self._report_count = total or 0, initial, -1

    def update(self, n: Any = 1) -> None:
        self._downloaded_bytes += n
        if (
            self._total_bytes > 10**7
            and (report_count := self._downloaded_bytes * _PROGRESS_REPORTS_PER_FILE // self._total_bytes)
            > self._report_count
        ):
            self._report_count = report_count
            print(
                f"Downloading the model: {self._downloaded_bytes // 10**6:,} "
                f"of {self._total_bytes // 10**6:,} MB",
                flush=True,
            )


def install_weights(local_model_directory: Path, model_name: str) -> None:
    weights, path = LOCAL_MODEL_CATALOG[model_name], get_weights_path(local_model_directory, model_name)
    if weights.file_name:
        download_file(weights.repository, weights.file_name, path)
    elif not path.exists():
        source_directory = path.with_suffix(".sources")
        for file_name in SOURCE_FILE_NAMES:
            download_file(weights.repository, file_name, source_directory / file_name)
        print("Converting the model for llama.cpp", flush=True)
        convert_to_gguf(source_directory, source_directory / path.name)
        (source_directory / path.name).rename(path)
        shutil.rmtree(source_directory)


def main(local_model_directory: Path, model_names: list[str]) -> int:
    logging.disable(logging.WARNING)
    with (local_model_directory / "download.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            for model_name in model_names:
                install_weights(local_model_directory, model_name)
            if not is_server_installed(local_model_directory):
                asyncio.run(install_server(local_model_directory))
        except Exception as error:
            print(str(error).strip().partition("\n")[0][:300] or type(error).__name__)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
