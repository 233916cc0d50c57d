# Of the release's archive:  cargo xtask package && docker build -f deploy/Dockerfile -t outboard dist
ARG BASE=debian:13-slim

FROM $BASE AS release
ADD outboard-*-linux.tar.gz /release/
# There must be one release in the context, and the base must be able to run it.
RUN set -- /release/*; [ $# = 1 ] || { echo "keep only one of: $*" >&2; exit 1; }; \
    ln -s "$1" /prefix && /prefix/bin/outboard --version

FROM $BASE
# Native sandboxes see these too, unless they have an image of their own.
ARG PACKAGES="ca-certificates git openssh-client postgresql-client"
RUN if [ -n "$PACKAGES" ]; then \
      apt-get update && \
      DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES && \
      rm -rf /var/lib/apt/lists/*; \
    fi && \
    groupadd --gid 7420 outboard && \
    useradd --uid 7420 --gid 7420 --home-dir /home/outboard --create-home outboard && \
    install -d -o outboard -g outboard -m 700 /var/lib/outboard
COPY --from=release /prefix/bin/ /usr/local/bin/
COPY --from=release /prefix/share/doc/ /usr/local/share/doc/
ENV OUTBOARD_HOME=/var/lib/outboard
USER 7420:7420
# Commands such as `doctor` refuse / for a project.
WORKDIR /srv
EXPOSE 7420
ENTRYPOINT ["outboard"]
CMD ["help"]
