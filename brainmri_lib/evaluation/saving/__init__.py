"""Saving and loading fitted pipelines, as safetensors, JSON and skops. No pickle."""
