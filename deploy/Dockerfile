# From the project's root: docker build --file deploy/Dockerfile --tag stream-nb:0.1.0 .
FROM python:3.12.11-slim-bookworm

# numba keys its cache by CPU, so the kernels are compiled for one that every host is. On hosts that all have AVX2,
# `--build-arg CPU=x86-64-v3` lets them use it.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    HOME=/tmp \
    PYTHONUNBUFFERED=1

RUN --mount=target=/source \
    pip install --no-cache-dir --root-user-action=ignore --constraint /source/deploy/requirements.lock /source \
    && NUMBA_CACHE_DIR=/opt/kernels python -m stream_nb.warm_up \
    && useradd --uid 10001 --no-create-home --home-dir /tmp stream-nb

USER 10001
WORKDIR /etc/stream-nb
# numba reads only a cache that it can write to, and /tmp is writable for any user and under a read-only root.
ENTRYPOINT ["sh", "-c", "mkdir -p $NUMBA_CACHE_DIR && cp -R /opt/kernels/. $NUMBA_CACHE_DIR && exec stream-nb \"$@\"", "--"]
CMD ["worker"]
