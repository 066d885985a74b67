"""The one place that reads a stored document, and brings it up to date. docs/storage.md has the rules."""

from nestling.core.formats.migrations import Fields, Migration, migrate, newest
from nestling.core.formats.reading import DamagedError, read, read_table, table_header
from nestling.core.formats.renamed import RENAMED_SETTINGS, with_new_names, with_old_names

__all__ = [
    "RENAMED_SETTINGS",
    "DamagedError",
    "Fields",
    "Migration",
    "migrate",
    "newest",
    "read",
    "read_table",
    "table_header",
    "with_new_names",
    "with_old_names",
]
