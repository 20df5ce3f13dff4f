# From the project's root: docker build --file deploy/Dockerfile --tag stream-nb:0.2.0 .

# Faust has no wheel for Arm Linux, so the libraries are installed where there is a C compiler.
FROM python:3.12.11-bookworm AS build
RUN --mount=target=/source \
    python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /source/deploy/requirements.lock '/source[aws,encoder,registry]'

FROM python:3.12.11-slim-bookworm
COPY --from=build /opt/venv /opt/venv
COPY --chmod=755 deploy/entrypoint /usr/local/bin/entrypoint

# The entry point chooses a better CPU where it can. This one is for commands that bypass it, as `docker exec` does.
ENV NUMBA_CPU_NAME=generic \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    HOME=/tmp \
    PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1

RUN entrypoint --compile && useradd --uid 10001 --no-create-home --home-dir /tmp stream-nb

USER 10001
WORKDIR /etc/stream-nb
ENTRYPOINT ["entrypoint"]
CMD ["worker"]
