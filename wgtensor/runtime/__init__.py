"""Adapters, buffers, pipelines, submission and transfers: the only code that knows WebGPU's host API."""
