"""Fourier transforms, spectrograms, windows and one-dimensional convolutions."""
