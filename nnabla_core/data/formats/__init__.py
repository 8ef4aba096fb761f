"""A reader for each way of storing images. `choosing.open_listing` picks the one for a path."""
