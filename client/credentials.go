package client

import (
	"cmp"
	"context"

	"github.com/millpond-log/millpond/internal/security/credential"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Mechanism is a way for one of Kafka's clients to log in without sending its password.
type Mechanism string

// The mechanisms. [Client.CreateUser] and [Client.SetPassword] give a user both.
const (
	ScramSHA256 Mechanism = credential.SHA256
	ScramSHA512 Mechanism = credential.SHA512
)

// Credential describes a user's password for one mechanism.
type Credential struct {
	Mechanism Mechanism
	// Iterations is 4096 to 16384. In [Client.SetCredential], 0 is the most.
	Iterations int32
}

// SetCredential sets a user's password for one mechanism, and creates the user if there is none.
// It becomes the password for gRPC, HTTP and PLAIN too. The other mechanism keeps its own.
func (c *Client) SetCredential(ctx context.Context, user, password string, to Credential) error {
	iterations := cmp.Or(to.Iterations, credential.Iterations)
	salt, salted, err := credential.Salt(string(to.Mechanism), password, iterations)
	if err != nil {
		return failure(err.Error(), ErrInvalid)
	}
	_, err = call(ctx, c, writing, pb.BrokerServiceClient.AlterCredential, &pb.AlterCredentialRequest{
		Credential: &pb.Credential{User: user, Mechanism: string(to.Mechanism), Iterations: iterations},
		Salt:       salt, SaltedPassword: salted, RequestId: newRequestID(),
	})
	return err
}

// DeleteCredential removes a user's password for one mechanism, and the user if that leaves it with
// no password and no grant. The error is [ErrUnknownUser] if there is no such password.
func (c *Client) DeleteCredential(ctx context.Context, user string, mechanism Mechanism) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.AlterCredential, &pb.AlterCredentialRequest{
		Credential: &pb.Credential{User: user, Mechanism: string(mechanism)}, Remove: true, RequestId: newRequestID(),
	})
	return err
}
