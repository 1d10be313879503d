"""Benchmarks against reference implementations. See the book's "Speed" page."""
