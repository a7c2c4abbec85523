"""Model providers: name resolution, prices and requests. pydantic-ai is imported on first use."""
