# From the project's root:  docker build -f deployments/Dockerfile -t tokenmill .
FROM python:3.12-slim

RUN --mount=type=bind,target=/source,rw \
    pip install --no-cache-dir "/source[postgres,s3,dask]" \
    && useradd --create-home tokenmill \
    && install -d -o tokenmill /data

USER tokenmill
WORKDIR /data
ENV TOKENMILL_HOME=/data XDG_CACHE_HOME=/data/cache NUMBA_CACHE_DIR=/data/cache/numba
VOLUME /data
EXPOSE 4200

# Inside a container the server must listen beyond loopback, so it needs PREFECT_SERVER_API_AUTH_STRING.
ENTRYPOINT ["tokenmill"]
CMD ["serve", "--host", "0.0.0.0"]
