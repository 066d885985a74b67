from nestling.console.server import *  # noqa: F403
