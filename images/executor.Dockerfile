# The executor's bundle and nothing else. BASE needs Python 3.11 or later, pip and bash.
ARG BASE=python:3.13-slim-bookworm

FROM $BASE AS build
WORKDIR /src
COPY images images
RUN sh images/pip-install --target /libraries 'httptools>=0.7'
COPY action_executor action_executor
COPY orchestrator/backends/bundle.py orchestrator/backends/
RUN PYTHONPATH=/libraries python3 -m orchestrator.backends.bundle /bundle

FROM scratch
COPY --from=build /bundle /.sandbox/bundle
USER 65532:65532
ENTRYPOINT ["/.sandbox/bundle/ld.so", "--library-path", "/.sandbox/bundle/lib", "/.sandbox/bundle/bin/python", \
            "-I", "-S", "-B", "-X", "utf8", "/.sandbox/bundle/executor.py"]
