# From the top of the checkout: docker build -f deploy/Dockerfile --target coordinator .
FROM python:3.13-slim AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python:3.13-slim AS base
RUN useradd --uid 1000 --create-home fleetfit && install -d -m 0700 -o fleetfit -g fleetfit /state
WORKDIR /home/fleetfit
VOLUME /state

FROM base AS agent
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir /wheel/*.whl
USER fleetfit
ENTRYPOINT ["fleetfit", "agent", "--state", "/state"]

FROM base AS coordinator
RUN apt-get update && apt-get install -y --no-install-recommends mosquitto && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir "$(echo /wheel/*.whl)[coordinator]"
USER fleetfit
# Operator commands in the container find the coordinator through this.
ENV FLEETFIT_STATE=/state
EXPOSE 8883
ENTRYPOINT ["fleetfit", "coordinator", "--state", "/state"]
