"""What a model is made of: scopes, steps, solvers and checked gradients."""
