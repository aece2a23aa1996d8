"""Every public op, model, reader and command, on clouds of every kind and size, with the gaps ranked."""
