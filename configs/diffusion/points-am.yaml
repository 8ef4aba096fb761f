extends: points.yaml
process: {objective: am, weighting: uniform}
eval: {likelihood: 1000}
