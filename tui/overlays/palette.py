"""The command palette."""

from ...core.protocol.slash import SLASH_COMMANDS, SlashCommand
from ..controllers.command_runner import CommandRunner
from ..controllers.composer import ComposerController
from ..controllers.overlay_stack import OverlayStack
from ..controllers.scheduler import UiScheduler
from ..state.command_table import COMMAND_GROUPS, COMMANDS_BY_ID, ScreenCommand
from ..state.keymap import KeyMap
from .picker import PickerAction, PickerOverlay, PickerRow

_KEY_ONLY_COMMAND_IDS = ("send", "newline", "complete", "up", "down", "escape", "palette")


def build_palette(
    overlay_stack: OverlayStack,
    scheduler: UiScheduler,
    command_runner: CommandRunner,
    composer: ComposerController,
    keymap: KeyMap,
) -> PickerOverlay[ScreenCommand | SlashCommand]:
    """Return a picker of every screen command and slash command."""

    def run_selection(selection: ScreenCommand | SlashCommand) -> None:
        palette.close()
        if isinstance(selection, ScreenCommand):
            command_runner.run_command(selection.id)
        elif selection.arguments:
            composer.clear_draft()
            composer.set_draft(composer.draft.insert_text(f"/{selection.name} "))
        else:
            composer.send_text(f"/{selection.name}")

    commands = [*group for group in reversed(COMMAND_GROUPS.values())]
    rows: list[PickerRow[ScreenCommand | SlashCommand]] = [
        PickerRow(
            command,
            command.help,
            f"/{command.slash_name}" if command.slash_name else "",
            keymap.get_key_label(command.id),
        )
        for command in sorted(commands, key=lambda command: command.id.startswith("pane-"))
        if command.id in command_runner.handlers and command.id not in _KEY_ONLY_COMMAND_IDS
    ]
    screen_slash_names = {command.slash_name for command in COMMANDS_BY_ID.values()}
    rows += [
        PickerRow(slash_command, slash_command.help, f"/{slash_command.name}")
        for slash_command in SLASH_COMMANDS
        if slash_command.name not in screen_slash_names
    ]
    run_action = PickerAction("enter", "run", run_selection)
    palette = PickerOverlay(overlay_stack, scheduler, "Commands", [run_action])
    palette.set_rows(rows)
    return palette
