"""A worker shares its container with commands, so nothing that it sends is trusted."""

import asyncio
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from muntin.sandbox.errors import SandboxError
from muntin.sandbox.worker.frames import FAILURE_FRAME, REQUEST_ID_MODULUS, WorkerFrameDecoder, pack_frame
from muntin.sandbox.worker_client import WorkerClient, WorkerTransport

payloads = st.binary(max_size=40) | st.sampled_from([b"0", b"null", b'{"path": 1}', b"[" * 5000, b'"\xff"'])


@given(
    st.lists(st.tuples(st.integers(0, FAILURE_FRAME), st.integers(0, REQUEST_ID_MODULUS - 1), payloads)),
    st.data(),
)
def test_frame_decoder_returns_same_frames_for_any_chunking(expected_frames, data):
    stream = b"".join(pack_frame(*frame) for frame in expected_frames)
    split_offsets = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    decoder = WorkerFrameDecoder()
    chunks = (
        stream[start:end] for start, end in zip([0, *split_offsets], [*split_offsets, None], strict=True)
    )
    assert [frame for chunk in chunks for frame in decoder.decode_frames(chunk)] == expected_frames


@given(
    st.lists(st.binary(max_size=20) | st.builds(pack_frame, st.integers(0, 5), st.integers(0, 3), payloads))
)
def test_worker_call_returns_or_raises_sandbox_error_on_arbitrary_frames(arbitrary_chunks):
    async def run_calls():
        transport_closed = asyncio.Event()

        async def iter_chunks():
            await asyncio.sleep(0)
            for chunk in arbitrary_chunks:
                yield False, chunk

        async def close_transport():
            transport_closed.set()

        worker = WorkerClient(WorkerTransport("podman", iter_chunks(), lambda data: None, close_transport))
        calls = (
            worker.start_process("x", Path("/"), len).wait_for_exit_code(),
            worker.resolve_path(Path("/")),
            worker.read_file("/", 9),
        )
        for call in [asyncio.ensure_future(call) for call in calls]:
            with suppress(SandboxError):
                await call
        await transport_closed.wait()
        assert not worker.is_alive

    asyncio.run(run_calls())
