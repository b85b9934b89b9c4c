# `cargo xtask image` makes the same kind of image with no daemon.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# The flag is for the final crate alone, because procedural macros cannot be static.
RUN cargo rustc --locked --release --package webhook-trace --bin webhook-trace \
    -- -C target-feature=+crt-static

FROM scratch
LABEL org.opencontainers.image.title="webhook-trace" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=build /src/target/release/webhook-trace /webhook-trace
ENTRYPOINT ["/webhook-trace"]
