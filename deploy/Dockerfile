# From the repository's root: docker build -f deploy/Dockerfile -t rewake .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked --bin rewake && cp target/dist/rewake /rewake

# The C library and the public certificate authorities, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /rewake /usr/local/bin/rewake
USER 65532:65532
EXPOSE 7400 7401 7402 7403 9090
ENTRYPOINT ["/usr/local/bin/rewake"]
