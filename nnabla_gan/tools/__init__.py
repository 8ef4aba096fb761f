"""Algorithms that the commands run on a trained generator."""
