from tests.pipeline.conftest import services

__all__ = ["services"]
