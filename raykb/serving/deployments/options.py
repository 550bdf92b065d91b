"""Serve's settings that several deployments share."""

QUIET_LOGS = {"log_level": "WARNING", "enable_access_log": False}
# For replicas that never block their event loop, so Serve need not pass calls between 3 threads.
ONE_LOOP = {
    "env_vars": {
        "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
        "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    }
}
REPLICA_OPTIONS = {  # Of shards and encoders.
    "max_ongoing_requests": 32,
    "max_queued_requests": 1024,  # The router admits fewer than this.
    "health_check_period_s": 2,
    "graceful_shutdown_wait_loop_s": 0.2,
    "logging_config": QUIET_LOGS,
}
