"""Erasing an image reaches the console's unsent work on this machine."""

from nestling.console.drafts import Drafts
from tests.operators.conftest import PROJECT
from tests.operators.test_slips import project_of
from tests.simulation.programs import CLASSES, photo


def test_erasing_forgets_the_drafts_that_name_an_image_and_then_all_of_the_projects(operator, tmp_path):
    bucket, project = operator.services.bucket, project_of(operator, home=tmp_path)
    drafts, (erased, other) = Drafts.at(tmp_path, bucket.name), (f"gasket-{n}.png" for n in (0, 1))
    labels, version = f"/runs/{operator.runs[0].id}/labels", f"/projects/{PROJECT}/versions/1"
    drafts.update(labels, {bucket.uri(f"photos/{name}"): {"drop": True} for name in (erased, other)})
    drafts.update(version, {"text:comment": f"It gets {erased} wrong."})
    drafts.update(elsewhere := f"/projects/{PROJECT}-b/versions/1", {"text:comment": "Fine."})

    operator.do(lambda: project.erase(photo(CLASSES[1], 0)))
    assert erased.encode() in drafts.file.read_bytes()
    operator.do(lambda: project.erase(photo(CLASSES[1], 0), yes=True))
    assert erased.encode() not in drafts.file.read_bytes()
    assert list(drafts.of(labels)) == [bucket.uri(f"photos/{other}")]

    operator.do(lambda: project.erase(all=True, yes=True))
    assert other.encode() not in drafts.file.read_bytes()
    assert drafts.of(elsewhere) == {"text:comment": "Fine."}
