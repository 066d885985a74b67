import json
import os
import subprocess

import pytest

from nestling.aws.tuning.jobs import plain
from nestling.core.errors import InputError
from nestling.core.runs.hyperparameters import encode
from nestling.core.settings import resolve
from training.host import unquote_hyperparameters


@pytest.mark.parametrize("text", ["adam", "", "two words", "it's", "'both'", "a; echo $HOME", "é\n~ *", "1"])
def test_text_is_the_same_after_a_shell_in_the_variables_and_in_a_report(text, monkeypatch):
    decoded = json.loads(encode(text))
    assert subprocess.check_output(f"printf '[%s]' {decoded}", shell=True).decode() == f"[{text}]"
    monkeypatch.setenv("SM_HPS", json.dumps({"note": decoded, "depth": 3}))
    monkeypatch.setenv("SM_HP_NOTE", decoded)
    unquote_hyperparameters()
    assert json.loads(os.environ["SM_HPS"]) == {"note": text, "depth": 3}
    assert os.environ["SM_HP_NOTE"] == plain(encode(text)) == text


@pytest.mark.parametrize(("text", "said"), [("'" * 1000, "longer than"), ("a\0", "null character")])
def test_text_that_cannot_travel_is_refused(text, said):
    script = {"entry_point": "own.py", "source_dir": "s3://bucket/own.tar.gz"}
    with pytest.raises(InputError, match=said):
        resolve({"training": {**script, "hyperparameters": {"note": text}}})
