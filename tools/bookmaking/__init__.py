"""Building pages, notebooks, assignments and slides from the chapters in nbs/."""
