import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "docs" / "policies"


def policy(person, **names):
    """A documented policy's text, with its placeholders filled in."""
    names = {"STACK": "nestling", "REGION": "us-east-1", "ACCOUNT": "000000000000", **names}
    return re.sub("|".join(names), lambda found: names[found[0]], (FOLDER / f"{person}.json").read_text())
