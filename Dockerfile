FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN version=$(sed -n 's/^VERSION = //p' Makefile) && \
    CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o /out/bin/ \
        -ldflags "-s -w -X github.com/millpond-log/millpond/internal/version.release=$version" ./cmd/... && \
    mkdir /out/data

FROM scratch
# For 'client backup' to S3.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/ /usr/local/bin/
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PATH=/usr/local/bin MILLPOND_DIR=/data
VOLUME /data
EXPOSE 7420 8420 9092
ENTRYPOINT ["broker"]
CMD ["serve"]
