# The first StyleGAN on the bundled images, grown from 8 to 32 px.
extends: stylegan2/fashion
run: {steps: 5000, eval_every: 1000}
generator: stylegan
discriminator: stylegan
growth: {start_size: 8, stable_images: 8000, fade_images: 8000}
