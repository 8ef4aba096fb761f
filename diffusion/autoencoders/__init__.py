"""Autoencoders for latent diffusion: the contract in autoencoder.py, and one file for each."""

from diffusion.autoencoders.autoencoder import Autoencoder, NoAutoencoder
from diffusion.autoencoders.pca import Pca
from diffusion.autoencoders.vae import Vae
from nnabla_core.config import Registry

AUTOENCODERS: Registry[Autoencoder] = Registry(
    "autoencoder", Autoencoder, {"none": NoAutoencoder, "pca": Pca, "vae": Vae}
)
