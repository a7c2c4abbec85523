"""The private APIs of Textual and Rich: they are used only in `tui/compat`, and they still exist."""

import ast
import inspect
from pathlib import Path

import pytest
from rich.console import Console
from textual.app import App
from textual.drivers.linux_driver import LinuxDriver
from textual.screen import Screen
from textual.widget import Widget

import muntin.tui
from muntin.tui.compat.base_app import TerminalApp
from muntin.tui.compat.driver import EventLoopDriver
from muntin.tui.compat.internals import MODIFIER_KEY_NAMES, is_being_removed, list_wrap_offsets

TUI_DIRECTORY = Path(muntin.tui.__file__).parent


def list_private_names(*instances):
    return {name for instance in instances for name in dir(instance) if name[0] == "_" and name[:2] != "__"}


def iter_private_uses(path, private_names):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.ImportFrom(module=module, level=0) if module.split(".")[0] in ("textual", "rich"):
                qualified_names = (f"{module}.{alias.name}" for alias in node.names)
                yield from (name for name in qualified_names if "._" in name)
            case ast.Attribute(value=owner, attr=name) if name in private_names:
                if not (isinstance(owner, ast.Name) and owner.id == "self"):
                    yield name


def test_private_library_names_are_used_only_in_compat():
    private_names = list_private_names(App(), Screen(), Widget(), Console())
    assert [
        f"{path.relative_to(TUI_DIRECTORY)}: {name}"
        for path in TUI_DIRECTORY.rglob("*.py")
        if path.parent.name != "compat"
        for name in iter_private_uses(path, private_names)
    ] == []


@pytest.mark.parametrize(("subclass", "base_class"), [(TerminalApp, App), (EventLoopDriver, LinuxDriver)])
def test_overridden_methods_exist_in_textual_with_same_parameters(subclass, base_class):
    overrides = {name: value for name, value in vars(subclass).items() if hasattr(value, "__override__")}
    assert overrides
    for name, method in overrides.items():
        assert inspect.getfullargspec(getattr(base_class, name)).args == inspect.getfullargspec(method).args


def test_private_attributes_exist_in_textual_and_rich():
    assert list_private_names(App()) >= {
        "_disable_notifications",
        "_disable_tooltips",
        "_display",
        "_driver",
        "_exception",
        "_handle_exception",
    }
    assert Screen()._compositor.visible_widgets == {}
    assert "_color_system" in list_private_names(Console())
    assert is_being_removed(Widget()) is False
    assert list_wrap_offsets("one two three", 8) == [8]
    assert "left_shift" in MODIFIER_KEY_NAMES
