"""The graph that ops record, and the backward pass over it."""
