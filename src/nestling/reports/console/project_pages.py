from nestling.console.project_pages import *  # noqa: F403
