"""One module for each file format. `readers.read_scan` selects among them."""
