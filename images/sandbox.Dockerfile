# A sandbox for work on code. BASE is Debian or Ubuntu with Python and pip; the default also has compilers.
ARG BASE=python:3.13-bookworm

FROM $BASE AS build
COPY images images
RUN sh images/pip-install --target /tools uv

FROM $BASE
# More Debian packages, such as "ripgrep jq nodejs".
ARG PACKAGES=""
RUN missing=$(for package in ca-certificates curl git procps $PACKAGES; do \
      dpkg -s "$package" >/dev/null 2>&1 || echo "$package"; done) \
 && if [ -n "$missing" ]; then \
      apt-get update && apt-get install -y --no-install-recommends $missing && rm -rf /var/lib/apt/lists/*; fi
COPY --from=build /tools/bin/uv /tools/bin/uvx /usr/local/bin/
# With a user who owns its folders, a new sandbox needs no step to set them up.
RUN useradd --create-home --non-unique --uid 1000 --shell /bin/bash sandbox \
 && install -d -o sandbox -g sandbox /workspace \
 && git config --system init.defaultBranch main
# A plain `pip install` goes to HOME, which lasts as long as the workspace.
ENV HOME=/home/sandbox \
    PATH=/home/sandbox/.local/bin:$PATH \
    LANG=C.UTF-8 \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    UV_LINK_MODE=copy
USER sandbox
WORKDIR /workspace
CMD ["bash"]
