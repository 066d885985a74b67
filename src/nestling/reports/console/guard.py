from nestling.console.guard import *  # noqa: F403
