# The first StyleGAN on the bundled images, grown from 8 to 32 px.
extends: stylegan2/fashion
run: {steps: 6000, eval_every: 1000}
generator: stylegan
discriminator: stylegan
growth: {start_size: 8, stable_images: 4000, fade_images: 4000}
train: {mixing: 0.5, cool_down: 0.5}
