package kafka

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/credential"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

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
