"""Graph builders: actors, critics, and the layers that they share."""
