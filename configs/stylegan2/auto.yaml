# A GAN for your own pictures, in the time that you give. It downloads a ResNet-18, of 47 MB.
auto: true
run: {minutes: 10, precision: mixed, eval_every: null, checkpoint_every: null}
eval: {samples: 200}
