"""Running a trained model: the keys, the inputs, and the one loop that runs every sampler."""
