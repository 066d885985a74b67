"""Every command finds the same images in a folder, and one bad file or name does not spoil the rest."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nestling import InputError
from nestling.cli.invocation import Invocation
from nestling.cli.tables import table
from nestling.client.arguments import find_images
from nestling.client.predictions import predict_each
from nestling.core.labels import locating
from nestling.core.labels.folders import open_path
from nestling.core.settings.schema import LabelSettings
from nestling.serving import command, folders

FOLDERS = st.sampled_from(["sub", "x.jpg", "b c", ".ipynb_checkpoints", "__MACOSX", "@eaDir", "日本"])
FILES = st.sampled_from(["1.jpg", "2.PNG", "3.tiff", "4.heic", "._1.jpg", "Thumbs.db", "5.im", "6.jpg.bak"])
ENTRIES = st.tuples(st.lists(FOLDERS, max_size=2), FILES | st.sampled_from(["link", "loop", "dangling"]))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(ENTRIES, max_size=8))
@example([([], "link"), ([".ipynb_checkpoints"], "1.jpg"), (["sub"], "loop")])
def test_every_command_walks_a_folder_in_the_same_way(entries):
    with tempfile.TemporaryDirectory() as scratch:
        top, outside = Path(scratch, "photos"), Path(scratch, "outside")
        for folder in (top / "cat", top / "dog", outside):
            folder.mkdir(parents=True)
            (folder / "0.jpg").touch()
        targets = {"link": outside, "loop": top, "dangling": Path(scratch, "gone")}
        for parts, name in entries:
            (folder := top.joinpath("cat", *parts)).mkdir(parents=True, exist_ok=True)
            if name not in targets:
                (folder / name).touch()
            elif not (folder / name).is_symlink():
                (folder / name).symlink_to(targets[name])
        # `check`, `run` and `evaluate` read a source. `predict`, `explain`, `label` and `suggest` do not.
        with open_path(top, LabelSettings(attribute="1")) as reading:
            labelled = sorted(Path(each.uri) for each in reading.examples)
        assert labelled == find_images(top) == list(command._photos([top]))
        assert not any(part.startswith(".") for path in labelled for part in path.relative_to(top).parts)
        assert (top / "cat/link/0.jpg" in labelled) == (([], "link") in entries)


def test_an_export_knows_the_same_names_as_the_commands():
    assert (folders.SUFFIXES, folders.CLUTTER) == (locating.IMAGE_SUFFIXES, locating._CLUTTER)


def test_a_file_that_cannot_be_answered_is_listed_and_the_rest_are_answered(tmp_path):
    def endpoint(image):
        if image == b"large":
            raise InputError("It has too many bytes.")
        one = {"label": "cat", "confidence": 1, "unknown": False, "probabilities": {}}
        return {"version": 1, "compiler": None, "predictions": [one]}

    for name in ("large", "small"):
        (tmp_path / f"{name}.jpg").write_text(name)
    (tmp_path / "gone.jpg").symlink_to(tmp_path / "nowhere")
    found = predict_each(find_images(tmp_path), endpoint, 2)
    assert [Path(each.path).stem for each in (*found, *found.failed)] == ["small", "gone", "large"]
    with pytest.raises(InputError, match=r"large\.jpg: It has too many"):
        predict_each([tmp_path / "large.jpg"], endpoint, 2)
    with pytest.raises(InputError, match="Image 2: It has too many"):
        predict_each([b"small", b"large"], endpoint, 2)


def test_a_name_cannot_steer_the_terminal(capsys):
    name, cli = "a\x1b[2J\udcff.jpg", Invocation(as_json=False)
    cli.result(None, name, table(["image"], [[name]]))
    cli.note(name)
    assert "".join(capsys.readouterr()).count(r"a\x1b[2J\udcff.jpg") == 3
    assert command._printable(Path(name)) == r"a\x1b[2J\udcff.jpg"
