"""From a pipeline's predictions to records, metrics and intervals."""
