from nestling.console.run_pages import *  # noqa: F403
