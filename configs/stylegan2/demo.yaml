# What `make demo` trains: stylegan2/fashion, tuned for the best samples at its last step.
extends: stylegan2/fashion
train: {mixing: 0, cool_down: 0.5}
