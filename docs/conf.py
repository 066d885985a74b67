"""Sphinx's settings for the manual."""

project = html_title = "nestling"
extensions = ["myst_parser"]
myst_heading_anchors = 3
html_theme = "furo"
html_show_copyright = False
