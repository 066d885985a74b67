import pytest

from nestling.pipeline.services import Services
from tests.containers import images
from tests.containers.replay import Container
from tests.e2e.conftest import laptop, shapes, trained

__all__ = ["laptop", "shapes", "trained"]


@pytest.fixture(scope="session")
def offline(laptop, tmp_path_factory):
    """The laptop's services as a stack with no internet has them, so that no container is given an index."""
    services = laptop.services
    for wheel in images.download_wheels(tmp_path_factory.mktemp("wheels")):
        services.bucket.put(f"wheels/{wheel.name}", wheel.read_bytes())
    return Services(services.clients, services.stack.model_copy(update={"wheels": "wheels/"}))


@pytest.fixture(scope="session")
def container(laptop, tmp_path_factory):
    """Makes a container of the named image."""
    built = {}

    def make(image):
        folder = tmp_path_factory.mktemp(image)
        # A server installs into its environment, and a job into a folder of its own.
        if image == "serving" or image not in built:
            built[image] = images.build(image, folder / "image")
        return Container(laptop, built[image], folder / "ml")

    return make
