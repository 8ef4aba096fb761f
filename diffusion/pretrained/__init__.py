"""Models in the format of the diffusers library."""
