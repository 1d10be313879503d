"""Image processing: an array goes in and an array comes out."""
