"""Find and pull images in the image store of a `PodmanService`."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .errors import SandboxError
from .podman_service import PodmanService
from .subprocess_output import capture_output


async def find_image(service: PodmanService, image_name: str) -> str | None:
    """Return the id of `image_name`, or None if it must be downloaded.

    An image in the user's own Podman store is first copied into the store of `service`.
    """
    user_image_id = await capture_output("podman", "image", "inspect", "--format={{.Id}}", "--", image_name)
    if user_image_id and not await service.call_api(lambda client: client.images.exists(user_image_id)):
        with TemporaryDirectory(dir=service.image_directory) as temporary_directory:
            archive = Path(temporary_directory, "image.tar")
            if (
                await capture_output(
                    "podman", "save", f"--output={archive}", "--", image_name, timeout_seconds=None
                )
                is None
            ):
                raise SandboxError(
                    f"Cannot copy the image {image_name}. To see why, run: podman save {image_name}"
                )
            await service.call_api(lambda client: _load_image_archive(client, archive))
    image_reference = user_image_id or image_name
    return (
        await service.call_api(
            lambda client: client.images.exists(image_reference) and client.images.get(image_reference).id
        )
        or None
    )


async def pull_image(service: PodmanService, image_name: str, on_progress: Callable[[str], object]) -> str:
    """Download `image_name` and return its id.

    `on_progress` receives the progress line whenever it changes.
    """
    loop = asyncio.get_running_loop()

    def pull_with_progress(client: Any) -> str:
        downloaded_bytes_by_layer: dict[str, int] = {}
        progress_line = ""
        # tls_verify=None defers to the user's registries.conf, which requires TLS by default.
        for event in client.images.pull(image_name, stream=True, decode=True, tls_verify=None):
            if error_message := event.get("error") or event.get("message"):
                raise SandboxError(error_message)
            if downloaded_bytes := event.get("progressDetail", {}).get("current"):
                downloaded_bytes_by_layer[event["id"]] = downloaded_bytes
            if progress_line != (
                progress_line := f"pulling {image_name}: {sum(downloaded_bytes_by_layer.values()) >> 20} MB"
            ):
                loop.call_soon_threadsafe(on_progress, progress_line)
        return str(client.images.get(image_name).id)

    try:
        return await service.call_api(pull_with_progress)
    except SandboxError as error:
        raise SandboxError(f"Cannot pull {image_name}: {error}") from None


def _load_image_archive(client: Any, archive: Path) -> None:
    with archive.open("rb") as file:
        # `images.load` would read the whole archive into memory.
        client.api.post(
            "/images/load", data=file, headers={"Content-Type": "application/x-tar"}
        ).raise_for_status()
