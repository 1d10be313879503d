"""Making the records that are still missing, on one machine or on a cluster."""
