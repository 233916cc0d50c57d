# The most that any session may have: docs/configuration.md. Restart the server after a change.
sandbox:
  # image: python:3.12-slim    # without one, sandboxes have only the tools of the server's image
  memory: 2g
  pids: 512
  disk: 10g
  network: { allowed_hosts: [] }
