"""The state that a served bank has one of. It lives in the router's process."""
