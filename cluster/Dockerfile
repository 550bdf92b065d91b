# From the root of the checkout:  docker build -f cluster/Dockerfile -t raykb:0.1.0 .
# One image serves CPU and GPU nodes, since PyTorch's wheels bring their own CUDA libraries.
FROM python:3.11-slim

# KubeRay's probes use wget, and Ray's VM launcher uses rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /opt/raykb/
COPY raykb /opt/raykb/raykb
RUN pip install --no-cache-dir /opt/raykb boto3
COPY jobs /opt/raykb/jobs

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S=60 \
    RAY_idle_worker_killing_time_threshold_ms=60000 RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Downloads and converts the encoder now, so that a new node starts without the model hub.
ARG ENCODER=siglip2-b16+dinov2-s
RUN python -c "from raykb import encoders; encoders.prepare('${ENCODER}')"
