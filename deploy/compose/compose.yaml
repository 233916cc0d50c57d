# One server with SQLite and native sandboxes. Its keys and flags go into a file .env beside this one.
name: outboard

services:
  outboard:
    image: ${IMAGE:-outboard}
    # It is built from deploy/Dockerfile. A registry's image of that name is somebody else's.
    pull_policy: ${PULL_POLICY:-never}
    command: >-
      serve --config /etc/outboard/outboard.yaml --listen 0.0.0.0:7420
      --public-url ${PUBLIC_URL:-http://localhost:7420} ${OUTBOARD_FLAGS:-}
    env_file:
      - path: .env
        required: false
    ports:
      - 127.0.0.1:${PORT:-7420}:7420
    volumes:
      - state:/var/lib/outboard
      - ./outboard.yaml:/etc/outboard/outboard.yaml:ro
    read_only: true
    tmpfs:
      - /tmp
    init: true
    cap_drop:
      - ALL
    # The engine's defaults forbid the namespaces and the /proc that each sandbox makes for itself.
    # Commands still run under the sandbox's own filter.
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    restart: unless-stopped
    # Longer than --drain.
    stop_grace_period: 40s
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<> /dev/tcp/127.0.0.1/7420 &&
          printf 'GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3
      interval: 5s
      # A new release listens only after it has migrated the store.
      start_period: 10m

volumes:
  state:
