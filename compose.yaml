# Untested. See docs/deploying.md.
services:
  baton:
    build: .
    restart: unless-stopped
    stop_grace_period: 15s
    volumes:
      # A folder and not single files, so that a saved agents.yaml is seen. It must be writable by uid 1000.
      - ${BATON_DATA:-./.baton/docker}:/data
    ports:
      # Needs `web: {host: 0.0.0.0}` in agents.yaml.
      - 127.0.0.1:8787:8787
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/healthz', timeout=8)"]
      start_period: 30s
    # Docker's defaults keep bubblewrap from starting, so every shell command needs approval.
    # This gives the shell its sandbox, and weakens the container's own walls:
    # security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
