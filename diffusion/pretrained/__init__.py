"""Models in the format of the diffusers library: reading, fine-tuning and writing them."""
