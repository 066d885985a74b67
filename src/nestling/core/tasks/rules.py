from nestling.core.wording import quote_names as names

__all__ = ["names"]
