"""An erasure cannot be undone, so a slip in its arguments is refused before any stack starts."""

import pytest

import nestling


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "Name images"),
        ({"all": True, "where": "supplier=acme"}, "give only --all"),
        ({"where": "supplier"}, "needs a column and a value"),
        ({"where": {"supplier": ""}}, "needs a column and a value"),
        ({"where": ["supplier=acme", "supplier=birch"]}, "two values"),
        ({"images": "nowhere.jpg"}, "does not exist"),
        ({"images": ""}, "is empty"),
    ],
)
def test_a_slip_is_refused(tmp_path, arguments, words):
    with pytest.raises(nestling.InputError, match=words):
        nestling.connect(home=tmp_path / "home").project("parts").erase(**arguments, yes=True)
    assert not (tmp_path / "home").exists()
