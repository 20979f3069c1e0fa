"""Making, arranging, indexing and ordering arrays."""
