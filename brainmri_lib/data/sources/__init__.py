"""Public datasets: their cards, downloads and importers, and class packs."""
