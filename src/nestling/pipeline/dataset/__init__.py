"""A project's dataset: uploading it, reading its manifests, and correcting it."""
