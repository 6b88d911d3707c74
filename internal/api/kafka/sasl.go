package kafka

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/credential"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const openAdvice = "this broker has no TLS and no logins, so use security.protocol=PLAINTEXT without SASL"

var (
	mechanismNames = []string{credential.SHA512, credential.SHA256, credential.Plain}

	errImpersonation = errcode.New(errcode.Unauthenticated, "a user cannot act as another: leave the authorization id empty")
)

// mechanism answers each of a client's messages in a login. The last fails, or sets the request's caller.
type mechanism func(ctx context.Context, message string) (answer string, _ error)

// newMechanism returns nil for a name that is not served.
func newMechanism(guard *access.Guard, request *access.Request, name string) mechanism {
	switch name {
	case credential.Plain:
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

var (
	// Channel binding, which Kafka's clients do not use, and mandatory extensions do not match.
	scramFirst = regexp.MustCompile(`^([ny],(?:a=([^,]+))?,)(n=([^,]+),r=([^,]+)(?:,[^,]+)*)$`)
	scramFinal = regexp.MustCompile(`^(c=([^,]+),r=([^,]+)(?:,[^,]+)*),p=([^,]+)$`)
	scramNames = strings.NewReplacer("=2C", ",", "=3D", "=")
)

// scram is the server's side of one login by RFC 5802 (KIP-84). The libraries
// for that refuse librdkafka before 2.6.1, which sends its own nonce twice.
type scram struct {
	guard   *access.Guard
	request *access.Request
	name    string

	// The first message sets the rest.
	header, clientNonce, nonce string
	// transcript is what both sides sign.
	transcript string
	verifier   *api.Verifier
	conclude   func(proved bool) error
}

func (s *scram) step(_ context.Context, message string) (string, error) {
	if s.conclude != nil {
		return s.verify(message)
	}
	return s.challenge(message)
}

func (s *scram) challenge(message string) (string, error) {
	parts := scramFirst.FindStringSubmatch(message)
	if parts == nil {
		return "", errcode.New(errcode.Unauthenticated, "the first SCRAM message is malformed, or asks for channel binding")
	}
	header, actingAs, bare, user, clientNonce := parts[1], parts[2], parts[3], parts[4], parts[5]
	if actingAs != "" && actingAs != user {
		return "", errImpersonation
	}
	s.header, s.clientNonce, s.nonce = header, clientNonce, clientNonce+rand.Text()
	s.verifier, s.conclude = s.guard.Challenge(s.request, scramNames.Replace(user), s.name)
	challenge := fmt.Sprintf("r=%s,s=%s,i=%d", s.nonce, base64.StdEncoding.EncodeToString(s.verifier.GetSalt()), s.verifier.GetIterations())
	s.transcript = bare + "," + challenge
	return challenge, nil
}

func (s *scram) verify(message string) (string, error) {
	parts := scramFinal.FindStringSubmatch(message)
	if parts == nil {
		return "", errcode.New(errcode.Unauthenticated, "the final SCRAM message is malformed")
	}
	unproved, binding, nonce, proof := parts[1], parts[2], parts[3], parts[4]
	if binding != base64.StdEncoding.EncodeToString([]byte(s.header)) || (nonce != s.nonce && nonce != s.clientNonce+s.nonce) {
		return "", errcode.New(errcode.Unauthenticated, "the final SCRAM message belongs to another login")
	}
	s.transcript += "," + unproved
	decoded, err := base64.StdEncoding.DecodeString(proof)
	if err := s.conclude(err == nil && credential.Proves(s.verifier, s.transcript, decoded)); err != nil {
		return "", err
	}
	return "v=" + base64.StdEncoding.EncodeToString(credential.ServerSignature(s.verifier, s.transcript)), nil
}
