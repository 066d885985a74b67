"""Functions and jobs run without the development dependencies."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported_at_run_time(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield node.module or ""
    checking = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if checking else ast.iter_child_nodes(node):
        yield from imported_at_run_time(child)


def test_boto3s_stubs_are_imported_only_while_types_are_checked():
    paths = (path for folder in ("src", "functions", "training") for path in (ROOT / folder).rglob("*.py"))
    typed = {path: text for path in paths if "types_boto3" in (text := path.read_text())}
    assert ROOT / "src/nestling/aws/clients.py" in typed
    assert [
        f"{path.relative_to(ROOT)} imports {module}"
        for path, text in typed.items()
        for module in imported_at_run_time(ast.parse(text))
        if module.startswith("types_boto3")
    ] == []


def test_choosing_a_backbone_does_not_wait_for_tensorflow():
    modules = "training.jobs.select, training.jobs.split"
    script = f"import sys, {modules}; print('tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"
