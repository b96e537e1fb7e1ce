FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin plumbline

# Static programs, in the versions that the tests use.
FROM docker.io/mambaorg/micromamba:2 AS tools
RUN micromamba create --yes --prefix /tmp/tools --channel conda-forge go-sops=3.13.1 kustomize=5.8.1 opentofu=1.11.5

FROM docker.io/library/debian:bookworm-slim
# ssh runs only for a user who is in /etc/passwd.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates gpgv openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --home-dir /tmp --shell /usr/sbin/nologin plumbline
COPY --from=tools --chown=0:0 /tmp/tools/bin/kustomize /tmp/tools/bin/sops /tmp/tools/bin/tofu /usr/local/bin/
COPY --from=build /source/target/release/plumbline /usr/local/bin/
USER 65532:65532
# tini reaps what a killed ssh or tofu leaves behind.
ENTRYPOINT ["tini", "--", "plumbline"]
