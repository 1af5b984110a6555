# docker build -f packaging/Dockerfile -t ringmq .
# It runs only with --security-opt seccomp=packaging/seccomp.json: see docs/operations.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin ringmq

FROM debian:bookworm-slim
RUN useradd --uid 9092 --user-group --home-dir /var/lib/ringmq --shell /usr/sbin/nologin ringmq \
    && install -d -o ringmq -g ringmq -m 0750 /var/lib/ringmq
COPY --from=build /source/target/release/ringmq /usr/bin/ringmq
USER 9092:9092
ENV RINGMQ_DATA_DIR=/var/lib/ringmq RINGMQ_HOST=0.0.0.0
VOLUME /var/lib/ringmq
# AMQP, Kafka, HTTP, peers, and RocketMQ's name server and broker.
EXPOSE 5672 9092 9644 9645 9876 10911
ENTRYPOINT ["ringmq"]
CMD ["serve"]
