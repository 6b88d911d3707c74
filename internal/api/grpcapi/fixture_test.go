package grpcapi_test

import (
	"context"
	"encoding/base64"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func TestMain(m *testing.M) {
	testkit.Overlap(2)
	goleak.VerifyTestMain(m)
}

const (
	password = embedded.Password

	read, write, admin = client.PermissionRead, client.PermissionWrite, client.PermissionAdmin
)

func onTopic(p client.Permission, name string) client.ACL {
	return client.ACL{Permission: p, Kind: client.ResourceTopic, Name: name}
}

func onGroup(p client.Permission, name string) client.ACL {
	return client.ACL{Permission: p, Kind: client.ResourceGroup, Name: name}
}

func onID(p client.Permission, name string) client.ACL {
	return client.ACL{Permission: p, Kind: client.ResourceTransactionalID, Name: name}
}

func onCluster(p client.Permission) client.ACL {
	return client.ACL{Permission: p, Kind: client.ResourceCluster}
}

// secured is a node with TLS, and a client that has the admin certificate.
type secured struct {
	*embedded.Plain
	admin *embedded.Driver
}

func startSecured(t *testing.T) *secured { return startUnder(t, certstest.New(t), broker.Config{}) }

func (n *secured) join(t *testing.T, id int) *secured {
	return startUnder(t, n.Certs, broker.Config{ID: id, Join: n.Addr()})
}

func startUnder(t *testing.T, certs *certstest.Set, config broker.Config) *secured {
	n := embedded.StartPlain(t, config, embedded.TLS(certs))
	return &secured{n, n.Connect(t, client.Config{})}
}

// dial is anonymous when user is empty.
func (n *secured) dial(t *testing.T, user, password string) *grpc.ClientConn {
	return n.Dial(t, n.Certs.Client(), grpc.WithPerRPCCredentials(login{user, password}))
}

type login struct{ user, password string }

func (l login) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if l.user == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte(l.user+":"+l.password))}, nil
}

func (login) RequireTransportSecurity() bool { return true }
