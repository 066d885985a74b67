import json
import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from nestling.cli.main import COMMANDS
from nestling.core.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def setting_rows(section, prefix=""):
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from setting_rows(value, f"{prefix}{name}.")
        elif name != "format":
            default = "unset" if value is None else f"`{json.dumps(section.model_dump(mode='json')[name])}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def test_the_settings_page_has_every_setting_as_the_code_describes_it():
    rows = [
        line for line in (ROOT / "docs/settings.md").read_text().splitlines() if re.match(r"\| `[a-z]", line)
    ]
    assert rows == list(setting_rows(Settings()))


def test_the_commands_page_has_every_command():
    assert set(re.findall(r"^\| `(\w+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)) == set(
        COMMANDS
    )


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    paths = re.findall(r"`((?:\w+/)+(?:[\w.]+\.(?:py|yaml))?)`", page)
    assert len(paths) > 30
    assert [
        p for p in paths if not any((top / p).exists() for top in (ROOT, ROOT / "src" / "nestling"))
    ] == []
