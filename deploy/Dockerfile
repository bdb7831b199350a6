# The image of `cargo xtask image`. From the top of the checkout:
#   docker build --file deploy/Dockerfile --tag localhost/slipway:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo xtask image --unpack /image

FROM scratch
COPY --from=build /image /
ENV PATH=/bin LD_LIBRARY_PATH=/lib HOME=/
USER 65532:65532
CMD ["/bin/slipctl", "--help"]
