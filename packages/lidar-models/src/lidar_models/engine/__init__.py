"""What the commands do: train, evaluate, predict, draw and import. It serves every task through `tasks.TASKS`."""
