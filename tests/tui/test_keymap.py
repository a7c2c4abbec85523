import pytest

from muntin.core.paths import write_private_file
from muntin.core.protocol.slash import SLASH_COMMANDS
from muntin.tui.state.command_table import COMMAND_GROUPS, COMMANDS_BY_ID, CONFIRM_GROUP, COPY_MODE_GROUP
from muntin.tui.state.draft import EDIT_OPERATIONS
from muntin.tui.state.keymap import KeyMap
from muntin.tui.state.settings import read_settings, save_theme
from tests.tui.screen_driver import FakeGateway, build_app


def test_every_command_has_handler_and_unique_default_keys(home):
    assert COMMANDS_BY_ID.keys() == {
        *build_app(home, FakeGateway()).command_runner.handlers,
        *EDIT_OPERATIONS,
        *(command.id for command in COMMAND_GROUPS[CONFIRM_GROUP] + COMMAND_GROUPS[COPY_MODE_GROUP]),
    }
    assert all(
        KeyMap().list_keys(command_id) == list(command.keys) for command_id, command in COMMANDS_BY_ID.items()
    )
    assert {command.slash_name for command in COMMANDS_BY_ID.values()} - {""} <= {
        slash.name for slash in SLASH_COMMANDS
    }


@pytest.mark.parametrize("key_notation", ["ctrl+g", "Ctrl+G", " C-g ", "^G", "ctrl-g"])
def test_keymap_accepts_common_key_notations(key_notation):
    keymap = KeyMap(key_notation, {"zoom": [f"{key_notation} Z"]})
    assert (keymap.get_key_label("zoom"), keymap.error_messages) == ("^g Z", [])


def test_rebound_key_is_removed_from_previous_command():
    keymap = KeyMap(overrides={"zoom": ["leader x"], "kill": []})
    assert [keymap.list_keys(command_id) for command_id in ("zoom", "close", "kill")] == [
        ["leader x"],
        [],
        [],
    ]


def test_invalid_binding_is_reported_and_default_is_used():
    keymap = KeyMap("x", {"zom": ["f2"], "close": ["ctrl+nothing"], "once": ["leader y"]})
    assert (keymap.leader, keymap.list_keys("close")) == ("ctrl+x", ["leader x"])
    assert [problem.split(":")[0] for problem in keymap.error_messages] == [
        "ui.leader",
        "ui.keys.zom",
        "ui.keys.close",
        "ui.keys.once",
    ]
    assert "Did you mean zoom?" in keymap.error_messages[1]


def test_settings_load_from_file_with_bom_and_crlf(home):
    write_private_file(
        home.config_file, '\ufeff[ui]\r\nkeyboardProtocol = false\r\nbell = "no"\r\nkeys.pin = 1\r\n'
    )
    settings = read_settings(home)
    assert (settings.keyboard_protocol, settings.bell, settings.keys) == (False, True, {"pin": ["1"]})


def test_save_theme_preserves_comments_and_symlink(home):
    write_private_file(
        target_file := home.config_directory / "dotfiles" / "muntin.toml",
        "# mine\n[defaults]\nthinking = 'off'\n",
    )
    home.config_file.symlink_to(target_file)
    save_theme(home, "light")
    assert read_settings(home).theme == "light"
    assert home.config_file.is_symlink() and target_file.read_text().startswith("# mine\n")
