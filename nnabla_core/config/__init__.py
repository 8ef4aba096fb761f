"""Typed settings, filled from YAML files and key=value overrides."""
