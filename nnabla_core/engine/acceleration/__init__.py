"""`accelerate`: a user's own graph runs on XLA, behind ordinary nnabla Variables.

`graph` records the functions, and `placement` chooses those that stay on nnabla. `stages` groups
the others into compiled segments, and `runner` runs the stages in nnabla's order. `results` holds
the PythonFunctions through which nnabla's `forward` and `backward` reach the runner.
"""
