# One image a program: docker build --build-arg PROGRAM=wakeline-bridge .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --workspace --exclude wakeline-lab
ARG PROGRAM=wakeline
RUN deploy/image-root.sh "target/release/$PROGRAM" /image

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/program"]
