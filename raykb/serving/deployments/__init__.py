"""All that runs the server on Ray Serve."""
