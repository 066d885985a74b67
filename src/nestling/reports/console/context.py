from nestling.console.context import *  # noqa: F403
