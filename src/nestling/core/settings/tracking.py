"""The `tracking` section."""

from nestling.core.settings.sections import Section


class Tracking(Section):
    pass
