"""Gymnasium environments: making them, running them, and converting what they give and take."""
