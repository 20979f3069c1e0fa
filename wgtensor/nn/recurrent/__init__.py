"""Recurrent layers, and their cells for one step at a time."""
