# From the repository's root: docker build -f examples/cluster/Dockerfile -t tokenwire:local .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
COPY --from=build /usr/local/bin/tokenwire /usr/local/bin/tokenwire
RUN useradd --create-home --uid 1000 tokenwire
# Kubernetes can check runAsNonRoot only against a number.
USER 1000
WORKDIR /home/tokenwire
ENTRYPOINT ["tokenwire"]
