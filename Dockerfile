FROM python:3.13-slim

# What your agents' commands need, such as "build-essential nodejs npm".
ARG APT_PACKAGES=""
ARG PIP_PACKAGES=""

RUN apt-get update \
    && apt-get install -y --no-install-recommends git ripgrep ${APT_PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/reprieve
RUN pip install --no-cache-dir "/tmp/reprieve[mcp]" ${PIP_PACKAGES} && rm -rf /tmp/reprieve

# A new volume takes its owner from this folder.
RUN useradd --create-home --uid 1000 reprieve && install -d -o reprieve -g reprieve /workspace
USER reprieve
WORKDIR /etc/reprieve
CMD ["reprieve", "worker"]
