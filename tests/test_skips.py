import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SKIPPING = {
    "test_in_a_test.py": "import pytest\ndef test_it(): pytest.skip('no browser')",
    "test_in_a_fixture.py": "def test_it(shared_data): pass",
    "test_at_import.py": "import pytest\npytest.importorskip('no_such_package')",
}


@pytest.mark.parametrize(("ci", "summary"), [("", "3 skipped"), ("true", "1 failed, 2 errors")])
def test_a_skip_is_a_failure_under_ci_alone(tmp_path, ci, summary):
    folder = tmp_path / "checkout" / "tests"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conftest.py"), folder)
    for name, source in SKIPPING.items():
        (folder / name).write_text(source)
    variables = os.environ | {"CI": ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "--quiet", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(f"{summary} in "), done.stdout
