"""Lower captured programs to JAX and run them. Nothing here imports nnabla."""
