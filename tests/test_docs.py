import re
import runpy
import tomllib
from pathlib import Path

import pytest

from muntin.core.config.loader import parse_toml
from muntin.core.config.schema import MuntinConfig
from muntin.core.models.registry import ModelRegistryConfig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NON_CONFIG_PAGES = {"themes.md"}  # its examples are themes
CONFIG_EXAMPLES = [
    pytest.param(page, text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL), 1)
    if page.name not in NON_CONFIG_PAGES or "[ui]" in text
]


def test_generated_pages_match_generator_output():
    pages = runpy.run_path(str(ROOT / "scripts" / "docs"))["build_pages"]()
    stale_pages = [name for name, text in pages.items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert not stale_pages, "run scripts/docs"


@pytest.mark.parametrize(("page", "text"), CONFIG_EXAMPLES)
def test_documented_config_example_parses(page, text):
    is_registry = tomllib.loads(text).keys() <= ModelRegistryConfig.model_fields.keys()
    assert parse_toml(page, text, ModelRegistryConfig if is_registry else MuntinConfig).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_point_to_existing_files(page):
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
