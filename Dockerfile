FROM python:3.13-slim

# What your agents' commands need, such as "build-essential nodejs npm".
ARG APT_PACKAGES=""
ARG PIP_PACKAGES=""

RUN apt-get update \
    && apt-get install -y --no-install-recommends git ripgrep bubblewrap slirp4netns nftables ${APT_PACKAGES} \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/reprieve
RUN pip install --no-cache-dir "/tmp/reprieve[api,mcp,otel]" ${PIP_PACKAGES} && rm -rf /tmp/reprieve

# A new volume takes its owner from these folders.
RUN useradd --create-home --uid 1000 reprieve \
    && install -d -o reprieve -g reprieve /workspace /var/lib/reprieve/work /var/lib/reprieve/store
# A file, because a variable would outrank the settings that are mounted over this folder.
RUN mkdir /etc/reprieve && echo 'workspace_roots = ["/workspace"]' >/etc/reprieve/reprieve.toml
USER reprieve
WORKDIR /etc/reprieve
CMD ["reprieve", "worker"]
