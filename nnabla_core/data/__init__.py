"""Image sets, read as people have them."""
