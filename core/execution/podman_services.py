"""The Podman services of this process, each kept while an environment refers to it."""

from weakref import WeakValueDictionary

from ...sandbox.podman_service import PodmanService
from ..paths import HomePaths
from .mount_validation import get_image_store_path

_podman_services: WeakValueDictionary[tuple[HomePaths, bool], PodmanService] = WeakValueDictionary()


def get_podman_service(home: HomePaths, persist_images: bool) -> PodmanService:
    """Return the Podman service that all agents of `home` share.

    Unless `persist_images` is set, Podman stores nothing in `home`.
    """
    return _podman_services.setdefault(
        (home, persist_images),
        PodmanService(str(home.run_directory), get_image_store_path(home) if persist_images else None),
    )
