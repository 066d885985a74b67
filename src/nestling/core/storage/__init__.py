"""The bucket's layout, and the formats of what is stored there."""
