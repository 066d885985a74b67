from nestling.console.photos import *  # noqa: F403
