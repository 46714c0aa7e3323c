FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/packages/build packages
RUN apt-get update \
    && awk '!/^#/ { print $1 }' packages | xargs apt-get install -y --no-install-recommends
COPY . .
RUN meson setup --buildtype=release -Db_lto=true /build \
    && ninja -C /build dimserve \
    && strip /build/dimserve

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl libconfig9 libcsv3 libcurl4 libevent-2.1-7 libhiredis0.14 \
        libgnutls30 libjansson4 libmicrohttpd12 libnettle8 libpq5 libprotobuf-c1 librdkafka1 \
        libsqlite3-0 libunistring2 libxxhash0 libyajl2 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 dimserve \
    && useradd --uid 10001 --gid 10001 --no-log-init --create-home --home-dir /var/lib/dimserve \
        --shell /usr/sbin/nologin dimserve
COPY --from=build /build/dimserve /usr/local/bin/dimserve

# By number, so that Kubernetes can see that it is not root.
USER 10001:10001
WORKDIR /var/lib/dimserve
# To move the port, set this variable: the health check reads it too.
ENV DIMSERVE_LISTEN=0.0.0.0:8080
EXPOSE 8080
# With `tls` in the settings the port speaks HTTPS, under a name that is not 127.0.0.1.
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s \
    CMD for scheme in http https; do \
            curl --fail --silent --insecure --noproxy '*' \
                "$scheme://127.0.0.1:${DIMSERVE_LISTEN##*:}/health/ready" && exit; \
        done; exit 1
ENTRYPOINT ["dimserve"]
CMD ["serve"]
