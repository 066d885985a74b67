from tests.api.conftest import call  # noqa: F401
from tests.pipeline.conftest import services  # noqa: F401
from tests.upgrade.frozen import old  # noqa: F401
