# A check that both commands run, in under a minute. It learns next to nothing.
run: {steps: 20, log_every: 5, eval_every: 10, checkpoint_every: 10}
data: {size: 8, limit: 300}
model: {channels: 4, stem_stride: 1}
train: {batch_size: 8, schedule_steps: 20}
search:
  model: {space: {name: macro, layers: 3}}
  train: {uniform_steps: 0}
  controller: {width: 8, batch_size: 2, updates: 2, every: 5}
  eval: {candidates: 2}
retrain:
  train: {cutout: 2}
