"""The only code that knows whether nnabla or XLA runs a step."""
