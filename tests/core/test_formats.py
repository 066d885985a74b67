import json
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from nestling.core.errors import InputError, NestlingError
from nestling.core.history import History
from nestling.core.settings import Settings, flatten, parse_assignments, parse_toml, resolve
from nestling.core.storage import formats, released
from nestling.core.storage.documents import Document


def list_the_reasons(fields):
    fields["reasons"] = [fields.pop("reason")]
    return fields


def end_them(fields):
    return fields | {"reasons": [f"{reason}." for reason in fields["reasons"]]}


class Verdict(Document):
    MIGRATIONS = (list_the_reasons, end_them)
    reasons: list[str]


@dataclass(slots=True)
class Line:
    MIGRATIONS = (list_the_reasons,)
    reasons: list[str]


@pytest.mark.parametrize(
    "stored",
    [
        {"format": 1, "reason": "Weak"},
        {"format": 2, "reasons": ["Weak"]},
        {"format": 3, "reasons": ["Weak."]},
    ],
)
def test_a_document_gets_the_migrations_that_it_lacks_and_no_others(stored):
    read = formats.read(Verdict, json.dumps(stored), "verdict.json")
    assert read.model_dump() == {"format": 3, "reasons": ["Weak."]}
    assert read == Verdict(reasons=["Weak."])


def test_a_document_inside_another_is_migrated_too():
    class Outer(BaseModel):
        verdict: Verdict

    stored = '{"verdict": {"format": 1, "reason": "Weak"}}'
    assert formats.read(Outer, stored, "outer.json").verdict.reasons == ["Weak."]


def test_a_table_is_migrated_by_the_format_on_its_first_line():
    old, new = [b'{"format":1}', b'{"reason":"a"}'], [formats.table_header(Line), b'{"reasons":["a"]}']
    assert [list(formats.read_table(Line, iter(lines), "t")) for lines in (old, new)] == [[Line(["a"])]] * 2


def test_a_newer_document_or_table_asks_for_an_upgrade():
    with pytest.raises(NestlingError, match=r"format 4, and this nestling reads up to 3\. Upgrade"):
        formats.read(Verdict, '{"format": 4}', "verdict.json")
    with pytest.raises(NestlingError, match=r"format 3, and this nestling reads up to 2\. Upgrade"):
        list(formats.read_table(Line, iter([b'{"format":3}']), "t"))


@pytest.mark.parametrize(("data", "fault"), [("{", "Invalid JSON"), ('{"format": 3}', "reasons: Field")])
def test_a_damaged_document_is_named(data, fault):
    with pytest.raises(formats.DamagedError, match=rf"s3://b/verdict\.json is damaged \({fault}"):
        formats.read(Verdict, data, "s3://b/verdict.json")


@pytest.mark.parametrize(("old", "new"), released.RENAMED_SETTINGS.items())
def test_a_renamed_setting_has_only_its_new_name_in_output_and_on_the_command_line(old, new):
    assert flatten(Settings().as_json()).keys() & {old, new} == {new}
    with pytest.raises(InputError, match=f"{old} has been renamed. Write {new}"):
        parse_assignments([f"{old}=0.2"])


@pytest.mark.parametrize(
    "layers",
    [
        [parse_toml(b"[release]\nmax_drift = 0.2", "settings.toml")],
        [{"release": {"max_probability_change": 0.1}}, {"release": {"max_drift": 0.2}}],
        [{"release": {"max_drift": 0.1}}, {"release": {"max_probability_change": 0.2}}],
    ],
)
def test_either_name_sets_it_and_the_later_layer_wins(layers):
    assert resolve(*layers).release.max_probability_change == 0.2


def test_a_release_keeps_the_value_that_it_stored_under_the_old_name():
    stored = {
        "format": 1,
        "releases": [{"number": 1, "version": 1, "steps": [], "settings": {"max_drift": 0.2}}],
    }
    (release,) = formats.read(History, json.dumps(stored), "history.json").releases
    assert release.settings.max_probability_change == 0.2


def test_two_values_for_one_setting_are_refused():
    with pytest.raises(InputError, match=r"max_drift is the old name .* 0\.1 and 0\.2"):
        resolve({"release": {"max_drift": 0.1, "max_probability_change": 0.2}})
