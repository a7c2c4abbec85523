"""`/ps`: a session's background commands and forwarded ports."""

from .registry import CommandContext


async def handle_ps(context: CommandContext) -> str:
    info = context.session.info
    rows = [
        *(f"process {command.id} · {command.command}" for command in info.background_commands),
        *(f"port {port.port} · {port.url} · over SSH: {port.ssh_option}" for port in info.ports),
    ]
    return "\n".join(rows) or "Nothing runs in the background."
