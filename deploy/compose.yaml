# On the gateway: docker compose -f deploy/compose.yaml up -d coordinator
# On a device:    JOIN=$PWD/pi-1.json DATA=$PWD/logs docker compose -f deploy/compose.yaml up -d agent
name: fleetfit

x-service: &service
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  coordinator:
    <<: *service
    build: {context: .., dockerfile: deploy/Dockerfile, target: coordinator}
    ports: ["8883:8883"]
    volumes: ["coordinator:/state"]

  agent:
    <<: *service
    profiles: [agent]
    build: {context: .., dockerfile: deploy/Dockerfile, target: agent}
    command: [--join, /join.json, --data, /data]
    cpu_shares: 64
    read_only: true
    tmpfs: [/tmp]
    volumes:
      - agent:/state
      - ${JOIN:-./join.json}:/join.json:ro
      - ${DATA:-./data}:/data:ro

volumes:
  agent:
  coordinator:
