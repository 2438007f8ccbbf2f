# Lets workers make a sandbox of namespaces, and give it a network. To use it, put this in .env:
#   COMPOSE_FILE=docker-compose.yml:deploy/namespaces.yml
# Only do so with the sandbox on, since it takes away some of Docker's own guards.
x-worker: &worker
  environment:
    # Without this, a host that still denies them would quietly give Landlock alone.
    REPRIEVE_SANDBOX__ISOLATION: namespaces
  security_opt:
    - seccomp=unconfined # The default profile denies new namespaces.
    - apparmor=unconfined # The default profile denies mounts.
    - systempaths=unconfined # Linux mounts no new /proc while parts of the old one are covered.
    - no-new-privileges
  cap_drop: [ALL]
  devices: [/dev/net/tun] # For sandbox.network = "public". The worker's user must be able to open it.

services:
  file: *worker
  search: *worker
  edit: *worker
  lsp: *worker
  web: *worker
  mcp: *worker
  git: *worker
  browser: *worker
  shell: *worker
  default: *worker
