"""Labelling many images at once, with a transform job."""
