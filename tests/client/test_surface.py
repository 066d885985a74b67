import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import boto3
import pytest

import nestling
from nestling import bundles
from nestling.cli.main import COMMANDS
from nestling.client.arguments import read_settings
from nestling.core.results import ResultList
from tests.e2e.shapes import write_shapes


@pytest.fixture
def idle(tmp_path):
    """A connection whose stack must never start."""
    yield nestling.connect(home=tmp_path / "home")
    assert not (tmp_path / "home").exists()


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_every_command_is_a_method(idle):
    assert [name for name in COMMANDS if not (hasattr(idle, name) or hasattr(idle.project("p"), name))] == []


def test_every_exported_name_exists():
    assert [getattr(nestling, name).__name__ for name in nestling.__all__] == nestling.__all__


def test_importing_nestling_imports_nothing_else():
    done = python("import sys; before = set(sys.modules); import nestling; print(*set(sys.modules) - before)")
    assert {name.partition(".")[0] for name in done.stdout.split()} - sys.stdlib_module_names == {"nestling"}
    assert "nestling." not in done.stdout


def test_the_package_opens_in_a_function_which_has_no_client(tmp_path):
    bundles.write(bundles.function_files(), tmp_path)
    done = python("import nestling; from nestling import bundles; print(nestling.__file__)", cwd=tmp_path)
    assert Path(done.stdout.strip()) == tmp_path / "nestling" / "__init__.py", done.stderr


def test_settings_are_dotted_nested_or_a_file(tmp_path):
    (file := tmp_path / "s.toml").write_text('[gate]\nmin_accuracy = 0.9\n[model]\nweights = "w"')
    wanted = {"gate": {"min_accuracy": 0.9}, "model": {"weights": "w"}}
    assert read_settings({"gate.min_accuracy": 0.9, "model": {"weights": Path("w")}}) == wanted
    assert read_settings(file) == wanted
    assert read_settings({"tracking.tags": {"a.b": "c"}}) == {"tracking": {"tags": {"a.b": "c"}}}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda p: p.run("x", {"gate.min_acuracy": 1}), "Did you mean gate.min_accuracy"),
        (lambda p: p.run("x", {"gate.min_accuracy": None}), "gate.min_accuracy cannot be None"),
        (lambda p: p.run("x", {"model.backbone": object()}), "model.backbone cannot be"),
        (lambda p: p.approve(None), "only once it is registered"),
        (lambda p: p.predict("nowhere.jpg"), "nowhere.jpg does not exist"),
        (lambda p: p.predict([]), "no images"),
        (lambda p: p.predict([3]), "int is not an image"),
        (lambda p: p.export(1, Path(__file__).parent), "is not empty"),
        (lambda p: p.show("birds"), "is not a run's id"),
        (lambda p: p.settings.set({}), "Say what to change"),
        (lambda p: nestling.connect(session=boto3.Session()), "Name it with stack="),
        (lambda p: nestling.load(Path(__file__).parent), "has no model.json"),
    ],
)
def test_a_slip_is_explained_before_a_stack_starts(idle, call, words):
    with pytest.raises(nestling.InputError, match=words):
        call(idle.project("birds"))


def test_check_needs_no_stack_and_prints_nothing(idle, tmp_path, capfd):
    found = idle.check(write_shapes(tmp_path / "shapes", range(3), ("circle", "stripes")))
    assert (found.examples, found.classes) == (6, {"circle": 3, "stripes": 3})
    assert capfd.readouterr() == ("", "")


def test_a_notebook_shows_users_text_as_text():
    class Page(HTMLParser):
        tags, text = frozenset(), ""

        def handle_starttag(self, tag, _):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data

    name = "<img src=x onerror=alert(1)> & co"
    one = nestling.Prediction(
        path=name, version=1, label=name, confidence=0.9, unknown=False, probabilities={name: 0.9}
    )
    for shown in (
        one,
        ResultList([one]),
        nestling.Predictions(version=1, compiler=None, predictions=[one] * 60),
    ):
        (page := Page()).feed(shown._repr_html_())
        assert name in page.text
        assert page.tags <= {"div", "table", "tr", "th", "td", "p"}
    assert "and 10 more" in page.text
