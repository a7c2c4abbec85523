"""The images of a model request.

Whatever images a conversation holds, a request contains only a bounded number of them, each decodable and
within every provider's limits. An image that is omitted is replaced by a note, and affects no other image.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import ceil

from ..protocol.events import ImageAttachment
from .conversation import ConversationMessage, ModelPrompt, ModelReply, ProgressCallback
from .failures import ProviderError
lazy from .image_encoding import InvalidImageError, normalize_image

MAX_RETAINED_IMAGES = 8
MAX_NEW_IMAGES = 20
_EVICTION_BATCH_SIZE = 4  # Evicting an image changes the request's prefix, which invalidates prompt caches.
_MAX_CACHED_IMAGES = 128
_EVICTED_NOTE = "[An image is omitted here, because only the latest are sent. Read it again if you need it.]"
_REJECTED_NOTE = "[An image is omitted here, because the provider rejected it.]"

type ImageKey = tuple[int, int]


def get_image_key(image: ImageAttachment) -> ImageKey:
    """Return an in-process identifier of `image`. `bytes` caches its hash, so the data is read only once."""
    return len(image.data), hash(image.data)


def list_images(prompt: ModelPrompt) -> list[ImageAttachment]:
    return [*message.images for message in prompt.messages if not isinstance(message, ModelReply)]


@dataclass(slots=True)
class _CachedImage:
    replacement: ImageAttachment | None = None  # None if the original is sent unchanged
    error: str = ""  # why the image cannot be decoded
    is_accepted_by_model: dict[str, bool] = field(default_factory=dict)


class ImageCache:
    """Holds the normalized form of one agent's recent images, and which models accepted or rejected each."""

    def __init__(self) -> None:
        self._entries: OrderedDict[ImageKey, _CachedImage] = OrderedDict()

    async def prepare_request(
        self, prompt: ModelPrompt, model_name: str, on_progress: ProgressCallback
    ) -> ImageRequest:
        """Normalize the images of `prompt` that are not evicted, and warn once about each invalid one."""
        images = list_images(prompt)
        evicted_count = _count_evicted_images(prompt, len(images))
        entries: dict[ImageKey, _CachedImage] = {}
        for image in images[evicted_count:]:
            if (image_key := get_image_key(image)) not in entries:
                entries[image_key] = entry = self._entries.pop(image_key, None) or await _load_entry(
                    image, on_progress
                )
                self._entries[image_key] = entry
        while len(self._entries) > _MAX_CACHED_IMAGES:
            self._entries.popitem(last=False)
        return ImageRequest(prompt, model_name, evicted_count, entries)


class ImageRequest:
    """The images of one request to `model_name`, across its attempts.

    Providers do not identify the image that they reject, so it is found by omitting candidates in turn.
    """

    def __init__(
        self,
        prompt: ModelPrompt,
        model_name: str,
        evicted_count: int,
        entries: Mapping[ImageKey, _CachedImage],
    ) -> None:
        self._prompt = prompt
        self._model_name = model_name
        self._evicted_count = evicted_count
        self._entries = entries
        self._omitted_keys: list[ImageKey] = []
        self._rejection = ""
        self._sendable_keys = [
            image_key
            for image_key, entry in entries.items()
            if not entry.error and entry.is_accepted_by_model.get(model_name, True)
        ]
        self._omission_candidates = self._iter_omission_candidates()

    def build_prompt(self) -> ModelPrompt:
        """Return the prompt for the next attempt."""
        if not self._entries:
            return self._prompt
        messages: list[ConversationMessage] = []
        image_count = 0
        for message in self._prompt.messages:
            if isinstance(message, ModelReply) or not message.images:
                messages.append(message)
                continue
            parts = [
                _EVICTED_NOTE if index < self._evicted_count else self._resolve_image(image)
                for index, image in enumerate(message.images, image_count)
            ]
            image_count += len(parts)
            text = "\n".join([message.text, *(part for part in parts if isinstance(part, str))])
            images = tuple(part for part in parts if not isinstance(part, str))
            messages.append(replace(message, text=text, images=images))
        return replace(self._prompt, messages=tuple(messages))

    def omit_next_candidate(self, error: ProviderError) -> bool:
        """If `error` rejects an image, select other images to omit. Return whether to attempt again."""
        if error.kind not in ("refused", "busy") or not re.search(r"image", error.detail, re.IGNORECASE):
            return False
        self._omitted_keys, self._rejection = next(self._omission_candidates, []), str(error)
        return bool(self._omitted_keys)

    def record_success(self, on_progress: ProgressCallback) -> None:
        """Record that the model accepted the last attempt's images, and rejected those that it omitted."""
        for image_key in self._sendable_keys:
            is_accepted = image_key not in self._omitted_keys
            self._entries[image_key].is_accepted_by_model[self._model_name] = is_accepted
        if omitted_count := len(self._omitted_keys):
            noun = "that image" if omitted_count == 1 else f"{omitted_count} images"
            on_progress("warning", f"{self._rejection} Continuing without {noun}.")

    def _resolve_image(self, image: ImageAttachment) -> ImageAttachment | str:
        """Return the normalized form of `image`, or the note that replaces it."""
        entry = self._entries[image_key := get_image_key(image)]
        if entry.error:
            return f"[An image is omitted here, because it cannot be decoded: {entry.error}.]"
        if image_key in self._omitted_keys or image_key not in self._sendable_keys:
            return _REJECTED_NOTE
        return entry.replacement or image

    def _iter_omission_candidates(self) -> Iterator[list[ImageKey]]:
        """Yield each image that the model has not yet accepted, then all of those, then every image."""
        untested_keys = [
            image_key
            for image_key in self._sendable_keys
            if self._model_name not in self._entries[image_key].is_accepted_by_model
        ]
        yield from ([image_key] for image_key in reversed(untested_keys))
        if len(untested_keys) > 1:
            yield untested_keys
        if untested_keys != self._sendable_keys:
            yield self._sendable_keys


async def _load_entry(image: ImageAttachment, on_progress: ProgressCallback) -> _CachedImage:
    entry = await asyncio.to_thread(_build_entry, image)
    if entry.error:
        on_progress("warning", f"An image cannot be decoded ({entry.error}), so it is not sent to the model.")
    return entry


def _build_entry(image: ImageAttachment) -> _CachedImage:
    try:
        normalized_image = normalize_image(image)
    except InvalidImageError as error:
        return _CachedImage(error=str(error))
    return _CachedImage(None if normalized_image is image else normalized_image)


def _count_evicted_images(prompt: ModelPrompt, image_count: int) -> int:
    """Return how many of the `image_count` images in `prompt` are omitted, counting from the oldest.

    Up to `MAX_NEW_IMAGES` that follow the last reply are retained, because the model has not seen them.
    """
    new_image_count = 0
    for message in reversed(prompt.messages):
        if isinstance(message, ModelReply):
            break
        new_image_count += len(message.images)
    batch_count = ceil(max(0, image_count - MAX_RETAINED_IMAGES) / _EVICTION_BATCH_SIZE)
    return min(batch_count * _EVICTION_BATCH_SIZE, image_count - min(new_image_count, MAX_NEW_IMAGES))
