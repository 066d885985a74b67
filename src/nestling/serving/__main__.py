"""Runs the command that classifies photos."""

from .command import main

raise SystemExit(main())
