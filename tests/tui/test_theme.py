import pytest

from muntin.core.errors import MuntinError
from muntin.core.paths import HomePaths, write_private_file
from muntin.tui.text.theme import list_theme_names, load_theme


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    return HomePaths.from_directory(tmp_path)


def compute_luminance(color):
    channels = [component / 255 for component in color.get_truecolor()]
    linear_channels = [
        channel / 12.92 if channel <= 0.04045 else ((channel + 0.055) / 1.055) ** 2.4 for channel in channels
    ]
    return sum(
        weight * channel for weight, channel in zip((0.2126, 0.7152, 0.0722), linear_channels, strict=True)
    )


@pytest.mark.parametrize(
    ("theme_name", "min_contrast"), [("dark", 4.5), ("light", 4.5), ("high-contrast", 7)]
)
def test_builtin_theme_meets_minimum_contrast_ratio(home, theme_name, min_contrast):
    foreground_roles = (
        "foreground muted primary secondary accent success warning error keyword string number function type"
    )
    pairs = [
        f"{foreground} {background}"
        for foreground in [*foreground_roles.split(), "comment"]
        for background in ("background", "surface")
    ]
    for roles in [*pairs, "success added", "error removed", "added_word", "removed_word", "selection"]:
        style = load_theme(theme_name, home).get_style(roles)
        darker, lighter = sorted((compute_luminance(style.color), compute_luminance(style.bgcolor)))
        assert (lighter + 0.05) / (darker + 0.05) >= min_contrast, roles


def test_terminal_theme_uses_only_ansi_colors(home):
    theme = load_theme("terminal", home)
    assert theme.ansi
    assert all(theme.get_style(role).color.is_system_defined for role in theme.colors)


def test_no_color_renders_selection_in_reverse_video(home, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    style = load_theme("dark", home).get_style("error selection")
    assert style.color.is_default and style.bgcolor.is_default and style.reverse


def test_user_theme_inherits_defaults_and_ignores_case_and_whitespace(home):
    write_private_file(
        home.themes_directory / "Paper.toml", '\ufeffdark = false\r\n[Colours]\r\nPrimary = " #F0a "\r\n'
    )
    assert list_theme_names(home) == ["dark", "high-contrast", "light", "terminal", "paper"]
    theme = load_theme("PAPER", home)
    assert (theme.primary, theme.background) == ("#ff00aa", load_theme("light", home).background)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("[colors", "not valid TOML"),
        ('[colors]\nprimry = "red"', "no colors.primry. Did you mean primary?"),
        ("[syntax]\nstring = 7", "syntax.string is 7, which is not a colour"),
        ('primary = "red"', "primary is out of place"),
        ('dark = "yes"', "true or false"),
    ],
)
def test_invalid_theme_error_names_file_and_key(home, text, expected_error):
    write_private_file(home.themes_directory / "mine.toml", text)
    with pytest.raises(MuntinError, match=r"mine\.toml") as exc_info:
        load_theme("mine", home)
    assert expected_error in str(exc_info.value)


def test_unknown_theme_error_suggests_closest_name(home):
    with pytest.raises(MuntinError, match="Did you mean light"):
        load_theme("ligt", home)
