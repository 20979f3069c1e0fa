"""Frames a user's WGSL and keeps it in bounds, since the compiler may have been told not to."""
