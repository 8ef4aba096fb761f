"""A reader for each way of storing images. `choosing.open_source` picks the one for a path."""
