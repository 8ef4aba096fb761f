extends: points.yaml
process: {objective: ssm}
