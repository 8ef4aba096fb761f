extends: points.yaml
process: {objective: dsm}
eval: {likelihood: 1000}
