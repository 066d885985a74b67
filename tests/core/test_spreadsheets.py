import csv
import io

from nestling.core.storage.spreadsheets import as_csv
from nestling.serving import inference


def test_files_and_the_endpoint_guard_the_same_cells_against_formulas():
    names = [f"{chr(code)}1" for code in range(1, 256)]
    text = as_csv(["name"], [[name] for name in names]).decode("utf-8-sig")
    _, *cells = (cell for (cell,) in csv.reader(io.StringIO(text, newline="")))
    assert cells == [inference._as_text(name) for name in names]
    changed = {name: cell for name, cell in zip(names, cells, strict=True) if cell != name}
    assert changed == {f"{start}1": f"'{start}1" for start in "=+-@\t\r\n"}
