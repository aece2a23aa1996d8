"""A network with all that it takes to run it on an input, and its folder on the disk."""
