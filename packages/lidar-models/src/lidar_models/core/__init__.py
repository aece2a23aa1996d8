"""What every task shares: the model and its config, the base recipe, batches, optimisers and the `Task` interface."""
