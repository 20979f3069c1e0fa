"""One module for each family of ops, with checks, shape rule, forward and backward side by side."""
