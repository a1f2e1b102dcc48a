# The service in a container, with its sandboxes beside it on this machine's engine. See docs/images.md.
services:
  orchestrator:
    image: sandbox-orchestrator/orchestrator
    build:
      context: .
      dockerfile: images/orchestrator.Dockerfile
    command: [serve, --host, 0.0.0.0, --backend, docker]
    # The group of the engine's socket differs between machines, and the socket gives root's power anyway.
    user: root
    cap_drop: [ALL]
    cap_add: [DAC_OVERRIDE, FOWNER]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/8750 && printf 'GET /healthz HTTP/1.0\\r\\n\\r\\n' >&3 && grep -q '\"ok\"' <&3"]
      interval: 5s
      start_period: 2m
    environment:
      - ORCHESTRATOR_API_KEY
      - ORCHESTRATOR_IMAGE
    ports:
      - "127.0.0.1:${ORCHESTRATOR_PORT:-8750}:8750"
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - state:/var/lib/sandbox-orchestrator

volumes:
  state:
