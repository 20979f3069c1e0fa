"""What the command line runs: data, the training loop, checkpoints and their file formats."""
