from nestling.console.api import *  # noqa: F403
