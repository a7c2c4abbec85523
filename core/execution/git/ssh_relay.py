"""Git over SSH for a container. The gateway runs `ssh`, so no key or agent socket enters the sandbox."""

import asyncio
import os
import re
import shlex
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from ....sandbox.worker.frames import FAILURE_FRAME, RESULT_FRAME, STDERR_FRAME, STDOUT_FRAME, pack_frame
from ...errors import MuntinError
from .host_git import run_git

SOCKET_NAME = "ssh.sock"
MAX_CONNECTIONS = 16
MAX_REF_UPDATES = 500
_MAX_ADVERTISEMENT_BYTES = 256 << 20
_MAX_LISTED_COMMITS = 20
_FLUSH_PACKET = b"0000"
_DESTINATION_PATTERN = re.compile(r"(\w[\w.-]*@)?[\w:][\w.:-]*", re.ASCII)
_COMMAND_PATTERN = re.compile(r"git-(upload|receive)-pack '([\w/~.][\w/~.@+=, -]*)'")
_URL_PATTERN = re.compile(r"(?:git\+)?ssh://([^/]+?)(?::(\d+))?(/.*)|([^/:]+):(?!//)(.+)")
_UPDATE_PATTERN = re.compile(rb"([0-9a-f]{40,64}) ([0-9a-f]{40,64}) (refs/[^\0- \x7f]+)(?:\0([ -~]*))?\n?")


class SshRemote(NamedTuple):
    destination: str  # [user@]host
    port: str  # "" for the default
    path: str

    @classmethod
    def parse(cls, url: str) -> Self | None:
        if not (match := _URL_PATTERN.fullmatch(url)):
            return None
        if match[4]:
            return cls(match[4], "", match[5])
        return cls(match[1], match[2] or "", match[3][1:] if match[3].startswith("/~") else match[3])

    def __str__(self) -> str:
        if self.port:
            return f"ssh://{self.destination}:{self.port}/{self.path.removeprefix('/')}"
        return f"{self.destination}:{self.path}"


@dataclass(frozen=True, slots=True)
class SshContext:
    """The host's current view of the repository, which no command can change without a confirm."""

    ssh_command: str
    owner_urls: list[str]  # of the remotes that the owner configured
    git_directory: Path | None


@dataclass(frozen=True, slots=True)
class SshAuthorizer:
    """Each callable raises `MuntinError` on a denial."""

    check_host: Callable[[str], None]  # applies `sandbox.network` without asking
    authorize_host: Callable[[str], Awaitable[None]]
    require_confirm: Callable[[str, str, str], Awaitable[None]]  # takes a subject, a reason and details


class GitSshRelay:
    """Serves `sandbox/worker/git_ssh.py`, which git in the container runs in place of `ssh`.

    Only git's two services can be requested. A push sends exactly the ref updates that its confirm showed,
    and no git process on the host takes part, so no hook runs there.
    """

    def __init__(self, authorizer: SshAuthorizer, load_context: Callable[[], SshContext]) -> None:
        self.connection_count = 0
        self.pending_confirm_count = 0
        self._authorizer = authorizer
        self._load_context = load_context
        self._confirmed_remotes: set[SshRemote] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def serve_socket(self, directory: Path) -> AsyncIterator[None]:
        directory_fd = os.open(directory, os.O_PATH)  # `directory` may be too long for a socket address
        try:
            server = await asyncio.start_unix_server(
                self._accept_connection, f"/proc/self/fd/{directory_fd}/{SOCKET_NAME}", cleanup_socket=False
            )
        finally:
            os.close(directory_fd)
        try:
            yield
        finally:
            server.close()
            await self.cancel_connections()

    async def cancel_connections(self) -> None:
        """End every connection, and withdraw its confirm."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._handle_connection(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError):  # git has gone, or the client is not git
            try:
                if len(self._tasks) > MAX_CONNECTIONS:
                    raise MuntinError(f"At most {MAX_CONNECTIONS} SSH connections may be open at once.")
                remote, is_push = _parse_request(await reader.readline())
                context = await asyncio.to_thread(self._load_context)
                await self._wait_for_owner(self._authorize_connection(remote, is_push, context))
                self.connection_count += 1
                request = await self._negotiate_push(remote, context, reader, writer) if is_push else b""
                exit_code = 0
                if request is not None:
                    exit_code = await _relay_service(remote, is_push, context, request, reader, writer)
                writer.write(pack_frame(RESULT_FRAME, 0, b"%d" % exit_code))
            except MuntinError as error:
                writer.write(pack_frame(FAILURE_FRAME, 0, str(error).encode(errors="replace")))
            await writer.drain()

    async def _wait_for_owner(self, confirm: Awaitable[None]) -> None:
        self.pending_confirm_count += 1
        try:
            await confirm
        finally:
            self.pending_confirm_count -= 1

    async def _authorize_connection(self, remote: SshRemote, is_push: bool, context: SshContext) -> None:
        host = remote.destination.rpartition("@")[2]
        self._authorizer.check_host(host)
        if remote in map(SshRemote.parse, context.owner_urls):
            if not is_push:  # a push has its own confirm
                await self._authorizer.authorize_host(host)
        elif remote not in self._confirmed_remotes:
            reason = "Asked because it would use your SSH keys, for a remote that you did not add."
            await self._authorizer.require_confirm(f"connect to {remote}", reason, "")
            self._confirmed_remotes.add(remote)

    async def _negotiate_push(
        self,
        remote: SshRemote,
        context: SshContext,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> bytes | None:
        """Show git the remote's refs, and return its confirmed updates, or None if it has none.

        The connection is not kept open during the confirm. The remote checks each old value on the next one.
        """
        async with _open_service(remote, True, context) as process:
            advertisement, stderr = await process.communicate(_FLUSH_PACKET)
        if process.returncode:
            raise MuntinError(stderr.decode(errors="replace").strip() or f"ssh could not reach {remote}.")
        for offset in range(0, len(advertisement), 1 << 16):
            writer.write(pack_frame(STDOUT_FRAME, 0, advertisement[offset : offset + (1 << 16)]))
        packets = await _read_packets(reader, 1 << 20)
        updates = [_UPDATE_PATTERN.fullmatch(packet[4:]) for packet in packets if packet[4:12] != b"shallow "]
        if not updates:
            return None
        valid_updates = [update for update in updates if update]
        if len(valid_updates) < len(updates) or len(updates) > MAX_REF_UPDATES:
            raise MuntinError(
                f"A push from the sandbox must be unsigned, and of at most {MAX_REF_UPDATES} refs."
            )
        details = await asyncio.to_thread(_describe_updates, valid_updates, context.git_directory)
        request = b"".join(packets) + _FLUSH_PACKET
        if any(b"push-options" in (update[4] or b"") for update in valid_updates):
            options = await _read_packets(reader, 1 << 16)
            details += "".join(f"\noption: {option[4:].decode(errors='replace')}" for option in options)
            request += b"".join(options) + _FLUSH_PACKET
        reason = "Asked because it would push with your SSH keys."
        await self._wait_for_owner(self._authorizer.require_confirm(f"push to {remote}", reason, details))
        return request


def _parse_request(line: bytes) -> tuple[SshRemote, bool]:
    """Return the remote in `line`, a JSON list of `ssh` arguments, and whether the service is a push."""
    arguments = msgspec.json.decode(line, type=list[str])
    *options, destination, command = ["", "", *arguments]
    port = options[options.index("-p") + 1] if "-p" in options[:-1] else ""
    command_match = _COMMAND_PATTERN.fullmatch(command)
    if not (command_match and _DESTINATION_PATTERN.fullmatch(destination) and re.fullmatch(r"[0-9]*", port)):
        raise MuntinError(
            f"Only git's fetch and push pass over SSH, not {command[:200]!r} on {destination[:200]!r}."
        )
    return SshRemote(destination, port, command_match[2]), command_match[1] == "receive"


async def _read_packets(reader: asyncio.StreamReader, max_bytes: int) -> list[bytes]:
    """Read git's length-prefixed packets up to a flush packet, which is not returned."""
    packets = []
    while (header := await reader.readexactly(4)) != _FLUSH_PACKET:
        max_bytes -= (length := int(header, 16))
        if not re.fullmatch(rb"[0-9a-f]{4}", header) or length <= 4 or max_bytes < 0:
            raise MuntinError("Git's request is malformed or too large.")
        packets.append(header + await reader.readexactly(length - 4))
    return packets


def _describe_updates(updates: list[re.Match[bytes]], git_directory: Path | None) -> str:
    lines = []
    for update in updates:
        old_id, new_id, name = (update[index].decode(errors="backslashreplace") for index in (1, 2, 3))
        is_creation = not old_id.strip("0")
        if not new_id.strip("0"):
            lines.append(f"{name}: DELETE, was {old_id}")
            continue
        git_arguments = ("--no-replace-objects", "--git-dir", git_directory or os.devnull)
        remark = "new" if is_creation else f"MAY DISCARD COMMITS, was {old_id[:12]}"
        with suppress(OSError):
            run_git(*git_arguments, "merge-base", "--is-ancestor", old_id, new_id)
            remark = f"fast-forward from {old_id[:12]}"
        lines.append(f"{name}: {new_id} ({remark})")
        with suppress(OSError):
            log = run_git(
                *(*git_arguments, "rev-list", "--oneline", f"--max-count={_MAX_LISTED_COMMITS + 1}"),
                *(new_id, "--not", "--remotes" if is_creation else old_id),
            )
            commits = log.decode(errors="replace").split("\n")[:-1]
            lines += [f"  {commit[:200]}" for commit in commits[:_MAX_LISTED_COMMITS]]
            lines += ["  and earlier commits"] * (len(commits) > _MAX_LISTED_COMMITS)
    return "\n".join(lines)


@asynccontextmanager
async def _open_service(
    remote: SshRemote, is_push: bool, context: SshContext
) -> AsyncIterator[asyncio.subprocess.Process]:
    arguments = ["-T", "-o", "BatchMode=yes", "-o", "ForwardAgent=no", "-o", "ConnectTimeout=30"]
    arguments += ["-p", remote.port] if remote.port else []
    arguments += [remote.destination, f"git-{'receive' if is_push else 'upload'}-pack '{remote.path}'"]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        f"{context.ssh_command} {shlex.join(arguments)}",
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd="/",
        start_new_session=True,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()


async def _relay_service(
    remote: SshRemote,
    is_push: bool,
    context: SshContext,
    request: bytes,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> int:
    """Connect git to the service on `remote` until it exits. A push begins with its confirmed `request`."""
    async with _open_service(remote, is_push, context) as process:
        stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
        assert stdin and stdout and stderr

        async def forward_input() -> None:
            with suppress(OSError):
                stdin.write(request)
                while data := await reader.read(1 << 16):
                    stdin.write(data)
                    await stdin.drain()
            stdin.close()

        async def forward_output(stream: asyncio.StreamReader, frame_kind: int) -> None:
            with suppress(EOFError, OSError):
                if is_push and frame_kind == STDOUT_FRAME:
                    await _read_packets(stream, _MAX_ADVERTISEMENT_BYTES)  # git has already seen the refs
                while data := await stream.read(1 << 16):
                    writer.write(pack_frame(frame_kind, 0, data))
                    await writer.drain()

        input_task = asyncio.create_task(forward_input())
        try:
            await asyncio.gather(forward_output(stdout, STDOUT_FRAME), forward_output(stderr, STDERR_FRAME))
            return await process.wait()
        finally:
            input_task.cancel()
            stdin.close()
