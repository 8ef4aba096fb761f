"""The commands that work on a trained generator, one to a file."""
