"""The worker's wire format: one JSON request per line, and response frames of a tag, a size and a payload.

Podman's attach stream has the same frame layout, so one decoder reads both. Requests are JSON because Podman
treats the raw bytes 0x10 0x11 on a container's stdin as its detach sequence.
"""

from __future__ import annotations

import struct

STDOUT_FRAME, STDERR_FRAME, RESULT_FRAME, FAILURE_FRAME = range(4)
MAX_FILE_BYTES = 16 << 20
MAX_FRAME_BYTES = MAX_FILE_BYTES
REQUEST_ID_MODULUS = 1 << 24
_HEADER = struct.Struct(">II")


def pack_frame(kind: int, request_id: int, payload: bytes) -> bytes:
    return _HEADER.pack(kind * REQUEST_ID_MODULUS + request_id, len(payload)) + payload


class WorkerFrameDecoder:
    """Reassembles frames from a byte stream that is split at arbitrary offsets."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def decode_frames(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Return the kind, request id and payload of each frame that `data` completes.

        Raise `ValueError` if a header is invalid.
        """
        self._buffer += data
        frames = []
        while len(self._buffer) >= _HEADER.size:
            tag, payload_bytes = _HEADER.unpack_from(self._buffer)
            kind, request_id = divmod(tag, REQUEST_ID_MODULUS)
            if kind > FAILURE_FRAME or payload_bytes > MAX_FRAME_BYTES:
                raise ValueError(f"Invalid frame header: kind {kind}, payload of {payload_bytes} bytes.")
            frame_end = _HEADER.size + payload_bytes
            if len(self._buffer) < frame_end:
                break
            frames.append((kind, request_id, bytes(self._buffer[_HEADER.size : frame_end])))
            del self._buffer[:frame_end]
        return frames
