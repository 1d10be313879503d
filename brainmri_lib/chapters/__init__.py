"""The book's chapters, as notebooks."""
