package client

import (
	"context"
	"encoding/base64"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// securityOptions returns how connections are encrypted and calls signed.
func securityOptions(cfg Config) (credentials.TransportCredentials, []grpc.DialOption, error) {
	switch {
	case (cfg.User == "") != (cfg.Password == ""):
		return nil, nil, invalid("a user and a password go together")
	case strings.Contains(cfg.User, ":"):
		return nil, nil, invalid("a user's name has no colon")
	case cfg.TLS == nil && cfg.User != "":
		return nil, nil, invalid("a password is sent only over TLS, which is not configured")
	case cfg.TLS == nil:
		return insecure.NewCredentials(), nil, nil
	}
	var options []grpc.DialOption
	if cfg.User != "" {
		header := "Basic " + base64.StdEncoding.EncodeToString([]byte(cfg.User+":"+cfg.Password))
		options = append(options, grpc.WithPerRPCCredentials(basicLogin{"authorization": header}))
	}
	return credentials.NewTLS(cfg.TLS), options, nil
}

// notTLS is what crypto/tls says of a server without it. gRPC passes on only the text of a handshake's error.
const notTLS = "first record does not look like a TLS handshake"

// tlsMismatch reports whether a connection failed in a way that only other settings can cure.
func tlsMismatch(err error) bool {
	return strings.Contains(err.Error(), notTLS) || strings.Contains(err.Error(), "tls: failed to verify certificate")
}

// basicLogin is the metadata of every call.
type basicLogin map[string]string

func (l basicLogin) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return l, nil
}

func (basicLogin) RequireTransportSecurity() bool { return true }
