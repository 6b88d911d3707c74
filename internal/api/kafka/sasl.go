package kafka

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/credential"
)

const (
	plainMechanism = "PLAIN"
	openAdvice     = "this broker has no TLS and no logins, so use security.protocol=PLAINTEXT without SASL"
)

var (
	mechanismNames = []string{credential.SHA512, credential.SHA256, plainMechanism}

	errImpersonation = errcode.New(errcode.Unauthenticated, "a user cannot act as another: leave the authorization id empty")
)

// mechanism answers each of a client's messages in a login. The last fails, or sets the request's caller.
type mechanism func(ctx context.Context, message string) (answer string, _ error)

// newMechanism returns nil for a name that is not served.
func newMechanism(guard *access.Guard, request *access.Request, name string) mechanism {
	switch name {
	case plainMechanism:
		return plainLogin(guard, request)
	case credential.SHA256, credential.SHA512:
		return (&scram{guard: guard, request: request, name: name}).step
	}
	return nil
}

// plainLogin is RFC 4616.
func plainLogin(guard *access.Guard, request *access.Request) mechanism {
	return func(ctx context.Context, message string) (string, error) {
		parts := strings.Split(message, "\x00")
		if len(parts) != 3 {
			return "", errcode.New(errcode.Unauthenticated, "a PLAIN message is an authorization id, a user and a password, with zero bytes between")
		}
		actingAs, user, password := parts[0], parts[1], parts[2]
		if actingAs != "" && actingAs != user {
			return "", errImpersonation
		}
		return "", guard.Password(ctx, request, user, password)
	}
}

// refuseHandshake answers a connection that has its caller. On an open broker
// it stops the client before that sends a password in the clear.
func refuseHandshake(_ context.Context, c *call, _ *kmsg.SASLHandshakeRequest, response *kmsg.SASLHandshakeResponse) {
	if c.conn.secured {
		response.ErrorCode = kerr.IllegalSaslState.Code
		return
	}
	// The response has no message, but clients print this list.
	response.ErrorCode, response.SupportedMechanisms = kerr.UnsupportedSaslMechanism.Code, []string{"none: " + openAdvice}
	c.server.config.Logger.Info("refused a Kafka client's login: "+openAdvice, "client", c.Host())
}

func refuseAuthenticate(_ context.Context, c *call, _ *kmsg.SASLAuthenticateRequest, response *kmsg.SASLAuthenticateResponse) {
	response.ErrorCode, response.ErrorMessage = kerr.IllegalSaslState.Code, new(openAdvice)
	if c.conn.secured {
		response.ErrorMessage = new("this connection has logged in: open another to log in again")
	}
}
