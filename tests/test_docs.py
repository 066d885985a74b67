"""The manual against the code. `make docs` checks the links among its own pages."""

import re
import runpy
from pathlib import Path

import pytest
from pydantic import BaseModel

from nestling.cli.main import COMMANDS
from nestling.core.settings import Settings

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# As in model.json and model.fit.
NOT_SETTINGS = (
    "csv",
    "fit",
    "json",
    "jsonl",
    "log",
    "manifest",
    "mlflow",
    "onnx",
    "safetensors",
    "script",
    "tar",
)


def each_page(*others):
    return pytest.mark.parametrize("page", [*MANUAL, *others], ids=lambda page: page.name)


def test_the_reference_is_what_the_code_gives():
    page = runpy.run_path(ROOT / "docs/reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == page, "Run `make docs`."


def test_the_readme_lists_every_page():
    readme, *pages = MANUAL
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text("utf-8")] == []


def test_the_manual_is_short_enough_to_read_once():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 26_000


@each_page(ROOT / "CHANGELOG.md")
def test_links_lead_to_a_file_and_a_heading(page):
    def leads_somewhere(path, anchor):
        target = page.parent / path if path else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []


@each_page()
def test_the_commands_and_settings_that_it_names_exist(page):
    code = " \n".join(re.findall(r"```sh\n.*?```|`[^`\n]+`", page.read_text("utf-8"), re.DOTALL))
    assert set(re.findall(r"[`\n]nestling ([a-z]+)", code)) <= set(COMMANDS)
    sections = {name: type(held).model_fields for name, held in Settings() if isinstance(held, BaseModel)}
    named = re.findall(rf"[` ']({'|'.join(sections)})\.([a-z_]+)\b", code)
    assert [(s, name) for s, name in named if name not in sections[s] and name not in NOT_SETTINGS] == []


def test_the_contributing_page_names_files_that_exist():
    page = (ROOT / "docs/contributing.md").read_text("utf-8")
    paths = set(re.findall(r"`((?:\w+/)+(?:[\w.]+\.(?:py|yaml))?)`", page)) - {"site/"}
    assert len(paths) > 30
    assert [p for p in paths if not any((top / p).exists() for top in (ROOT, ROOT / "src/nestling"))] == []
