package grpcapi

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// login sets a request's caller. A password counts before a certificate.
func (s *server) login(ctx context.Context, request *access.Request, auth credentials.AuthInfo) (err error) {
	var state *tls.ConnectionState
	if info, ok := auth.(credentials.TLSInfo); ok {
		state = &info.State
	}
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) == 0 || state == nil {
		request.Caller, err = s.chain.Guard.Unnamed(state)
		return err
	}
	scheme, encoded, _ := strings.Cut(headers[0], " ")
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	user, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok || !strings.EqualFold(scheme, "Basic") {
		return errcode.New(errcode.Unauthenticated, `the authorization metadata is not "Basic " and the base64 of USER:PASSWORD`)
	}
	return s.chain.Guard.Password(ctx, request, user, password)
}
