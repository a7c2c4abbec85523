"""The gateway as a process: its event loop, signal handlers and interpreter tuning."""

import asyncio
import ctypes
import gc
import logging
import signal
import socket
import sys

import uvloop

from ..clock import WallClock
from ..config.network_env import repair_network_env
from ..models.provider_env import clear_provider_env
from ..paths import HomePaths
from ..protocol import VERSION
from .file_watcher import watch_directory
from .server import run_server

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_DELETION_STOP_REASON = "the deletion of its socket or lock file"

logger = logging.getLogger(__name__)


def run_gateway(home: HomePaths, listener: socket.socket) -> bool:
    """Serve `listener`. Return True on a stop signal, or False if the socket or lock file is deleted."""
    clear_provider_env()
    # Each database call crosses a thread, which would otherwise wait 5 ms for a busy event loop.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Otherwise glibc raises its mmap threshold, and never returns a large tool output's memory to the OS.
        mallopt(_M_MMAP_THRESHOLD, 512 << 10)
        mallopt(_M_ARENA_MAX, 1)
    return uvloop.run(_serve_until_stopped(home, listener))


async def _serve_until_stopped(home: HomePaths, listener: socket.socket) -> bool:
    stop_reasons: asyncio.Queue[str] = asyncio.Queue()
    for stop_signal in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop_reasons.put_nowait, stop_signal.name)

    async def watch_for_deletion() -> None:
        async for path in watch_directory(home.run_directory, "deleted"):
            if path in (home.socket_path, home.lock_file):
                stop_reasons.put_nowait(_DELETION_STOP_REASON)

    env_warning = " ".join(repair_network_env())
    async with run_server(home, WallClock(), listener) as gateway:
        if env_warning:
            logger.warning("%s", env_warning)
            gateway.event_bus.set_banner("network-env", env_warning, "warning")
        gateway.tasks.start_task(watch_for_deletion())
        logger.info("muntin %s is listening on %s", VERSION, home.socket_path)
        gc.freeze()
        stop_reason = await stop_reasons.get()
    home.socket_path.unlink(missing_ok=True)  # tells a waiting client that this was no crash
    logger.info("Stopped by %s", stop_reason)
    return stop_reason != _DELETION_STOP_REASON
