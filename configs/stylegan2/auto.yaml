# A GAN for your own pictures, in the time that you give. It downloads a ResNet-18, of 47 MB.
auto: true
# A timed run evaluates and saves by the clock.
run: {minutes: 10, eval_every: 1000000, checkpoint_every: 1000000}
eval: {samples: 200}
