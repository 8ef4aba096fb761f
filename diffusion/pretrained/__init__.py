"""Models in the format of the diffusers library: reading and writing them."""
