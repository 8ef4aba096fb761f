"""The weight files of other StyleGAN2 implementations."""
