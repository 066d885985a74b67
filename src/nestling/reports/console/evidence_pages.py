from nestling.console.evidence_pages import *  # noqa: F403
