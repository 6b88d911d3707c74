package grpcapi

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

type callerKey struct{}

// login returns a context for callerOf. A password counts before a certificate.
func (s *server) login(ctx context.Context) (context.Context, error) {
	caller, err := s.identify(ctx)
	if err != nil {
		return nil, err
	}
	if p, ok := peer.FromContext(ctx); ok {
		listen.LoggedIn(p.Addr)
	}
	return context.WithValue(ctx, callerKey{}, caller), nil
}

// callerOf returns nil, which may do nothing, without a login.
func callerOf(ctx context.Context) *access.Caller {
	caller, _ := ctx.Value(callerKey{}).(*access.Caller)
	return caller
}

func (s *server) identify(ctx context.Context) (*access.Caller, error) {
	var state *tls.ConnectionState
	p, known := peer.FromContext(ctx)
	if known {
		if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
			state = &info.State
		}
	}
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) == 0 || state == nil {
		return s.guard.Unnamed(state)
	}
	scheme, encoded, _ := strings.Cut(headers[0], " ")
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	user, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok || !strings.EqualFold(scheme, "Basic") {
		return nil, errcode.New(errcode.Unauthenticated, `the authorization metadata is not "Basic " and the base64 of USER:PASSWORD`)
	}
	return s.guard.Password(ctx, p.Addr.String(), user, password)
}
