"""Each paper's pipelines, settings and claims."""
