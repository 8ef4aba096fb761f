# A normal and a reduction cell of three nodes, for small images on 2 cores.
data: {size: 28}
model: {cells: 3}
search:
  run: {steps: 3000}
  model: {space: {name: micro, nodes: 3}, channels: 8}
retrain:
  run: {steps: 4000}
  model: {channels: 24}
