# A sandbox with Chromium for `browser` actions, and a Jupyter kernel with matplotlib for `python` actions.
# BASE is Debian with Python and pip.
ARG BASE=sandbox-orchestrator/sandbox

FROM $BASE
USER root
RUN dpkg -s chromium fonts-liberation libatomic1 >/dev/null 2>&1 \
 || { apt-get update && apt-get install -y --no-install-recommends chromium fonts-liberation libatomic1 \
      && rm -rf /var/lib/apt/lists/*; }
COPY images /tmp/images
RUN HOME=/root sh /tmp/images/pip-install --break-system-packages -r /tmp/images/browser-requirements.txt \
 && rm -rf /tmp/images
RUN id sandbox >/dev/null 2>&1 || useradd --create-home --non-unique --uid 1000 --shell /bin/bash sandbox; \
    install -d -o sandbox -g sandbox /workspace
ENV HOME=/home/sandbox
USER sandbox
WORKDIR /workspace
