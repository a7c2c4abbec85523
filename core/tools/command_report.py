"""The report of a background command that fails while no tool call is waiting for it."""

from contextlib import suppress

from ..errors import MuntinError
from ..execution.command import ShellCommand
from ..protocol.events import DeliveryEvent
from ..sessions.session import Session
from .untrusted_paths import mentions_untrusted_directory

_MAX_OUTPUT_CHARS = 2000
_MAX_COMMAND_CHARS = 200


async def report_command_failure(session: Session, process_id: int, command: ShellCommand) -> None:
    """If `command` fails, store an inbox item that the next model step receives. It starts no turn."""
    if not await command.wait_for_unreported_failure():
        return
    if session.is_run and not command.environment.is_alive:
        return  # a run's environment is closed when the run ends
    output = command.get_output()
    report = DeliveryEvent(
        f"background command {process_id}",
        f"{command.text[:_MAX_COMMAND_CHARS]}\n[{command.status_text}]\n{output[-_MAX_OUTPUT_CHARS:]}".rstrip(),
        outcome="killed" if command.is_released else "failed",
        untrusted=command.used_network or mentions_untrusted_directory(command.text + output),
        is_command_report=True,
    )
    with suppress(MuntinError):  # the session has been removed
        await session.enqueue_message(report)
