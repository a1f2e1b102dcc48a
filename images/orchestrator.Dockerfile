# The service and sandboxctl. BASE needs Python 3.11 or later with venv, and bash.
ARG BASE=python:3.13-slim-bookworm

FROM $BASE AS build
RUN python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /src
COPY . .
# The package includes images/, and must not include the wheels in it.
RUN cp -r images /tmp/images && rm -rf images/wheels && sh /tmp/images/pip-install '.[kubernetes,otel,postgres]'

FROM $BASE
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/tmp \
    ORCHESTRATOR_LOG_FORMAT=json \
    ORCHESTRATOR_STATE_DIR=/var/lib/sandbox-orchestrator
RUN install -d -m 700 -o 65532 -g 65532 "$ORCHESTRATOR_STATE_DIR"
USER 65532:65532
EXPOSE 8750
ENTRYPOINT ["sandboxctl"]
CMD ["serve", "--host", "0.0.0.0"]
