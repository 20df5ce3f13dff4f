# From the project's root: docker build --file deploy/Dockerfile --tag stream-nb:0.2.0 .

# Faust has no wheel for Arm Linux, so the libraries are installed where there is a C compiler.
FROM python:3.12.11-bookworm AS build
RUN --mount=target=/source \
    python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /source/deploy/requirements.lock '/source[aws,encoder,registry]'

FROM python:3.12.11-slim-bookworm
COPY --from=build /opt/venv /opt/venv

# numba keys its cache by CPU, so the kernels are compiled for one that every host is. On hosts that all have AVX2,
# `--build-arg CPU=x86-64-v3` lets them use it.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    HOME=/tmp \
    PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1

RUN NUMBA_CACHE_DIR=/opt/kernels python -m stream_nb.warm_up \
    && useradd --uid 10001 --no-create-home --home-dir /tmp stream-nb

USER 10001
WORKDIR /etc/stream-nb
# numba reads only a cache that it can write to, and /tmp is writable for any user and under a read-only root.
ENTRYPOINT ["sh", "-c", "mkdir -p $NUMBA_CACHE_DIR && cp -R /opt/kernels/. $NUMBA_CACHE_DIR && exec stream-nb \"$@\"", "--"]
CMD ["worker"]
