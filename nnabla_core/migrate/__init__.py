"""Bring whatever an earlier release stored up to date, as it is read."""
