"""The routes under /v1, a file for each group in the OpenAPI page."""
