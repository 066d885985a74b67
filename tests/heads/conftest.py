from tests.pipeline.conftest import services  # noqa: F401
