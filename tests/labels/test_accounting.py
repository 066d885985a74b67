"""A source is read right or refused, and the settings that a refusal ends with let it be read."""

import io
import json
import random
import shlex
import zipfile

import pytest
from pyarrow import Table, parquet

from nestling.core.errors import InputError
from nestling.core.labels.files import read_labels
from nestling.core.labels.folders import open_path
from nestling.core.labels.reading import Limits
from nestling.core.labels.writing import label_csv
from nestling.core.settings import parse_assignments, parse_toml, resolve
from nestling.core.settings.schema import LabelSettings

CLASSES = ("ok", "crack")


def suggested(error):
    """The assignments of a refusal's last line, as a shell would pass them."""
    words = shlex.split(str(error).partition("\nSuggested settings: ")[2])
    assert set(words[::2]) == {"--set"}, error
    return words[1::2]


def read_path(path, *assignments):
    with open_path(path, resolve(parse_assignments(assignments)).labels) as reading:
        return reading


def follow(path, *given, most=1):
    """The reading after following refusals, and the settings that they gave."""
    added = []
    for _ in range(most):
        try:
            return read_path(path, *given, *added), added
        except InputError as error:
            added += suggested(error)
    return read_path(path, *given, *added), added


@pytest.fixture
def table(tmp_path):
    """Writes 400 rows, given a function of the row's number for each column."""

    def write(rows=400, **columns):
        columns = {"image": "s3://b/{}.jpg".format, "label": lambda n: CLASSES[n // 4 % 2]} | columns
        columns = {name: cell for name, cell in columns.items() if cell}
        lines = [columns, *([str(cell(n)) for cell in columns.values()] for n in range(rows))]
        (tmp_path / "a.csv").write_text("".join(",".join(line) + "\n" for line in lines))
        return tmp_path / "a.csv"

    return write


@pytest.mark.parametrize(
    "name",
    ["patient", "MRN", "part_no", "Patienten-Nr", "患者", "source_image", "it's a part", "site_visit_id"],
)
@pytest.mark.parametrize("beside", [{}, {"Group": lambda n: ("treated", "control")[n < 200]}])
def test_a_column_of_many_small_sets_is_the_group_or_is_said_not_to_be(table, name, beside):
    path = table(**{name: lambda n: 7000 + n // 4}, **beside)
    reading, added = follow(path)
    assert (added, len({e.group for e in reading.examples})) == ([f"labels.group={name}"], 100)
    assert {e.group for e in read_path(path, "labels.group=none").examples} == {None}


def test_two_arms_of_a_trial_are_not_objects(table):
    assert follow(table(Group=lambda n: "AB"[n < 200]))[1] == ["labels.group=none"]


def test_sizes_dates_and_cameras_raise_no_question(table):
    draw = random.Random(0).randrange
    path = table(
        width=lambda n: draw(600, 660),
        Aufnahme=lambda n: f"2024-03-{draw(1, 29):02}",
        camera=lambda n: f"cam{draw(20)}",
        camera_id=lambda n: draw(40),
        filesize_kb=lambda n: draw(100, 160),
        line=lambda n: "ABC"[draw(3)],
        weight=lambda n: draw(50) / 10 + 0.05,
        id=str,
        class_id=lambda n: n // 4 % 2,
    )
    assert read_path(path).warnings == []


@pytest.mark.parametrize(
    ("name", "no", "yes"),
    [
        ("Confidence", 0, 1),
        ("excluded", "x", ""),
        ("DeleteFlag", "TRUE", "FALSE"),
        ("qc", "rejected", "fine"),
        ("incorrect", 1, 0),
        ("not_valid", "yes", "no"),
        ("Unverified", 1, 0),
        ("deleted_at", "2024-01-02", ""),
    ],
)
def test_rows_that_a_flag_rules_out_are_not_learnt(table, name, no, yes):
    reading, _ = follow(table(**{name: lambda n: yes if n % 4 else no}))
    assert len(reading.examples) == 300
    assert reading.skipped[0].line == 2
    reading.report("a.csv").check(0)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("second_opinion", lambda n: CLASSES[n % 2]),
        ("annotator_2", lambda n: CLASSES[n % 2]),
        ("reviewer_label", lambda n: "abc"[n % 3]),
        ("final label", lambda n: "abc"[n % 3]),
        ("blurry", lambda n: n % 2),
        ("fold", lambda n: n % 5),
        ("set", lambda n: "learn" if n % 5 else "test"),
    ],
)
def test_a_second_label_or_an_unused_split_is_asked_about(table, name, cell):
    assert follow(table(**{name: cell}))[1] == [f"labels.ignore={name}"]


def test_one_line_answers_every_question(table):
    path = table(fold=lambda n: n % 5, patient=lambda n: n // 4, skip=lambda n: int(n == 9))
    assert sorted(follow(path)[1]) == ["labels.group=patient", "labels.ignore=fold", "labels.where=skip=0"]


def test_a_fold_can_be_the_test_split_and_a_holdout_is(table):
    assert read_path(table(fold=lambda n: n % 5), "labels.test=fold=0").splits == {"train": 320, "test": 80}
    assert read_path(table(split=lambda n: "train" if n % 5 else "hold-out")).splits["test"] == 80


def test_blank_labels_count_as_bad_until_they_are_named(table):
    path = table(label=None, defect=lambda n: ("crack", "dent", "", "")[n % 4])
    with pytest.raises(InputError, match=r"(?s)max_bad_share.*labels\.blank=ok"):
        read_path(path).report("a.csv").check(0.05)
    assert read_path(path, "labels.blank=ok").classes == {"crack": 100, "dent": 100, "ok": 200}


def test_a_spreadsheets_error_is_no_class_and_a_placeholder_is_asked_about(table):
    odd = dict(enumerate(["#REF!", "#N/A", "#DIV/0!", "#NAME?", "#WERT!", "#¡REF!", "n/a", "?"]))
    reading, added = follow(table(label=lambda n: odd.get(n, CLASSES[n % 2])))
    assert (set(reading.classes), added) == (set(CLASSES), ["labels.ignore=n/a,?"])


@pytest.mark.parametrize("cell", ["ok;crack", "ok|crack", "ok/crack"])
def test_two_cells_do_not_decide_the_task(table, cell):
    with pytest.raises(InputError, match=r"labels\.task"):
        read_path(table(100, label=lambda n: cell if n < 2 else CLASSES[n % 2]))


@pytest.mark.parametrize("no", ["N", "n", "0.0", "FALSE", "nein"])
def test_any_word_but_a_yes_leaves_a_label_unconfirmed(table, no):
    reading = read_path(table(3, **{"human-annotated": [no, "Y", ""].__getitem__}))
    assert [e.confirmed for e in reading.examples] == [False, True, True]


@pytest.mark.parametrize(
    "column", [{"taken": "2024-01-{:02}".format}, {"wann": "{}.1.2024".format}, {"text": "a{}".format}]
)
def test_a_column_that_is_merely_left_over_must_look_like_labels(table, column):
    with pytest.raises(InputError, match="no column looks like labels"):
        read_path(table(20, label=None, **column))


@pytest.mark.parametrize(
    "setting", ["ignore=fodl", "where=kept=1", "test=fold=0", "table=x", "images_root=s3://c"]
)
def test_a_setting_with_no_effect_is_an_error(table, setting):
    with pytest.raises(InputError, match=rf"labels\.{setting.partition('=')[0]} .* no effect"):
        read_path(table(), f"labels.{setting}")


PETS = [f"{name}/{n}.jpg" for name in ("cat", "dog") for n in range(4)]


@pytest.mark.parametrize("setting", ["group=patient", "attribute=species", "separator=;", "images_root=x"])
def test_so_is_one_that_class_folders_have_no_use_for(folder, setting):
    with pytest.raises(InputError, match=rf"labels\.{setting.partition('=')[0]}"):
        read_path(folder(*PETS), f"labels.{setting}")


def test_our_own_table_reads_under_any_of_a_projects_settings(read):
    settings = {"group": "none", "image": "a,b", "join": "x.csv", "where": "k=1", "ignore": "fold"}
    names = ["source-ref", "label", "human-annotated", "confidence", "unknown", "review"]
    rows = [[f"s3://b/{n}.jpg", "NA", "no", n % 2, n < 5, n > 9] for n in range(40)]
    unanswered = ["s3://b/broken.jpg", "", "no", "", "", ""]
    reading = read(label_csv(names, [*rows, unanswered], LabelSettings(**settings)), "a.csv", **settings)
    assert (reading.classes, reading.report("a.csv").counts) == ({"NA": 40}, {"ignored": 1})


def test_a_stored_manifest_is_read_as_it_was(table):
    path = table(label=lambda n: ("Crack", "crack", "NA", "#REF!")[n % 4], patient=lambda n: n // 4)
    reading = read_labels(io.BytesIO(path.read_bytes()), "a.csv", base="s3://b", stored=True)
    assert reading.classes == dict.fromkeys(["#REF!", "Crack", "NA", "crack"], 100)


SITES = [f"{site}/{site[0]}{n}.jpg" for site in ("Leeds", "York") for n in range(4)]
ROWS = [["image", "label"], *([path, CLASSES[n % 2]] for n, path in enumerate(SITES))]
TEXT = "".join(",".join(row) + "\n" for row in ROWS)


def workbook(merged="Z1:Z1", **sheets):
    """The least that is an .xlsx file."""
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def links(kind, *targets):
        each = (f'<Relationship Id="{t}" Type="{office}/{kind}" Target="{t}"/>' for t in targets)
        return f"<Relationships>{''.join(each)}</Relationships>"

    def cell(value):
        if str(value).startswith("#"):
            return f'<c t="e"><v>{value}</v></c>'
        return (
            f"<c><v>{value}</v></c>"
            if isinstance(value, int)
            else f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        )

    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
        names = "".join(f'<sheet name="{name}" r:id="worksheets/{name}.xml"/>' for name in sheets)
        book.writestr("_rels/.rels", links("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{names}</sheets></workbook>')
        book.writestr(
            "xl/_rels/workbook.xml.rels", links("worksheet", *map("worksheets/{}.xml".format, sheets))
        )
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData>{merges}</worksheet>"
            )
    return file.getvalue()


def as_parquet(rows):
    parquet.write_table(
        Table.from_pylist([dict(zip(rows[0], r, strict=True)) for r in rows[1:]]), file := io.BytesIO()
    )
    return file.getvalue()


RECORDS = [{"picture_ref": path, "label": {"label": name}} for path, name in ROWS[1:]]
WAYS = {
    "workbook": {"labels.xlsx": workbook(Notes=[["Made in May"]], Data=ROWS)},
    "parquet": {"labels.parquet": as_parquet(ROWS)},
    "records under a key": {"export.json": json.dumps({"v": 1, "result": {"items": RECORDS}}).encode()},
    "two columns": {"a.csv": TEXT.replace("/", ",").replace("image", "dir,name").encode()},
    "joined": {
        "media.csv": "".join(f"{n or 'id'},{row[0]}\n" for n, row in enumerate(ROWS)).encode(),
        "seen.csv": "".join(
            f"{9 - n},{n},{row[1]}\n" if n else "id,media_id,label\n" for n, row in enumerate(ROWS)
        ).encode(),
    },
}


@pytest.mark.parametrize("way", WAYS)
def test_labels_beside_folders_of_sites_are_read(folder, way):
    root = folder(*SITES)
    for name, data in WAYS[way].items():
        (root / name).write_bytes(data)
    assert [[e.uri.removeprefix(f"{root}/"), e.label] for e in read_path(root).examples] == ROWS[1:]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", TEXT.replace("ok", "é").encode("cp1252")),
        ("a.txt", TEXT.encode("utf-16")),
        ("a.xlsx", b"PK broken"),
        ("labels.mat", b"MATLAB"),
        ("a.xlsb", b"PK"),
        ("labels.yaml", TEXT.replace(",", ": ").encode()),
        ("a.tab", TEXT.replace(",", "\t").encode()),
        ("a.csv", TEXT.replace("label", "finding").encode()),
        ("a.csv", b"hospital,finding\nLeeds,ok\nYork,crack\n"),
    ],
)
def test_folders_are_never_the_fallback_for_a_file_that_was_not_understood(folder, name, data):
    root = folder(*SITES)
    (root / name).write_bytes(data)
    with pytest.raises(InputError, match=name):
        read_path(root)
    assert list(read_path(root, f"labels.ignore={name}").classes) == ["Leeds", "York"]


def test_checksums_and_scripts_beside_class_folders_need_no_setting(folder):
    sums = "".join(f"{n + 10:032x}  {path}\n" for n, path in enumerate(SITES))
    root = folder(*SITES, {"md5sums.txt": sums, "make_labels.py": "print(1)"})
    assert list(read_path(root).classes) == ["Leeds", "York"]


@pytest.mark.parametrize("settings", [{}, {"blank": "ok"}, {"task": "multi-label"}, {"separator": "/"}])
def test_a_workbooks_error_is_neither_a_blank_nor_a_class(read, settings):
    rows = [["image", "label"], ["a.jpg", "crack"], ["b.jpg", "#REF!"], ["c.jpg", "#N/A"]]
    reading = read(workbook(Data=rows), "a.xlsx", **settings)
    assert (len(reading.examples), reading.classes) == (1, {"crack": 1})
    assert ["spreadsheet's error" in row.reason and not row.harmless for row in reading.skipped] == [True] * 2


def test_sheets_are_splits_or_one_is_chosen(read):
    assert read(workbook(Train=ROWS[:7], Test=[ROWS[0], *ROWS[7:]]), "a.xlsx").splits == {
        "train": 6,
        "test": 2,
    }
    book = workbook(v1=ROWS, v2=[["image", "label"], ["a.jpg", 7]])
    with pytest.raises(InputError, match=r"--set labels\.table=v1"):
        read(book, "a.xlsx")
    assert read(book, "a.xlsx", table="v2").classes == {"7": 1}


def test_a_merged_cell_belongs_to_each_of_its_rows(read):
    rows = [["image", "label", "patient"], ["a.jpg", "ok", 7], ["b.jpg", "ok"], ["c.jpg", "ok"]]
    found = read(workbook("C2:C3", Data=rows), "a.xlsx", group="patient").examples
    assert [example.group for example in found] == ["7", "7", None]


def test_a_second_column_of_images_that_exist_is_asked_about(folder):
    rows = "".join(f"cat/{n}.jpg,dog/{n}.jpg,{CLASSES[n % 2]}\n" for n in range(4))
    path = folder(*PETS, {"a.csv": "before,after,label\n" + rows}) / "a.csv"
    assert follow(path)[1] == ["labels.image=before"]
    assert read_path(path, "labels.image=after").examples[0].uri.endswith("dog/0.jpg")


def test_a_table_of_patients_beside_the_labels_gives_the_groups(folder):
    patients = "image,patient\n" + "".join(f"{path},p{n // 2}\n" for n, path in enumerate(SITES))
    reading, _ = follow(folder(*SITES, {"labels.csv": TEXT, "patients.csv": patients}))
    assert [e.group for e in reading.examples[:3]] == ["p0", "p0", "p1"]


def test_folders_inside_classes_can_be_the_objects(folder):
    reading, _ = follow(folder(*(f"{c}/{c}{p}/{n}.jpg" for c in CLASSES for p in range(3) for n in range(2))))
    assert (set(reading.classes), len({e.group for e in reading.examples})) == (set(CLASSES), 6)


def test_a_lst_file_may_be_a_list_of_paths_and_classes(read):
    assert read("a/1.jpg 0\na/2.jpg 1\n", "a.lst").classes == {"0": 1, "1": 1}


def test_sources_of_absurd_shapes_meet_a_limit(read, tmp_path):
    with pytest.raises(InputError, match="more than 2,000 columns"):
        read(",".join(map(str, range(20_000))) + "\na.jpg,x\n", "a.csv")
    with pytest.raises(InputError, match="lines are blank"):
        read("\n" * 5000, "a.csv", limits=Limits(files=1000))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/" * 1500 + "1.jpg", "")
    with pytest.raises(InputError, match="more than 100 deep"):
        read_path(tmp_path / "a.zip")
    deep = "[" * 5000 + "]" * 5000
    for parse in (lambda: parse_toml(f"a = {deep}".encode(), "a"), lambda: parse_assignments([f"a={deep}"])):
        with pytest.raises(InputError, match="nested"):
            parse()


def test_public_cases_are_read_right_at_once_or_by_following_their_refusals(shared_data, monkeypatch):
    cases = {p.parent: json.loads(p.read_text()) for p in sorted(shared_data.glob("inputs/*/expected.json"))}
    cases = {folder: case for folder, case in cases.items() if case["type"] == "labels"}
    assert cases
    for folder, case in cases.items():
        monkeypatch.chdir(folder)
        for given in (case["set"], []):
            reading, added = follow(folder / case["source"], *given, most=2)
            found = (folder.name, reading.task, reading.classes, reading.splits, reading.missing)
            assert found == (folder.name, case["task"] or reading.task, case["classes"], case["splits"], [])
            assert not (added and given == case["set"]) or "or_refused" in case, (folder.name, added)
