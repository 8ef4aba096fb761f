"""Running a trained model: the denoiser, the one loop that runs every sampler, and its results."""
