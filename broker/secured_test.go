package broker_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

const (
	password = "correct horse battery"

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
	*node
	certs *certstest.Set
	admin *client.Client
}

var usersMade atomic.Int64

func startSecured(t *testing.T) *secured { return startSecuredWith(t, broker.Config{}) }

func startSecuredWith(t *testing.T, config broker.Config) *secured {
	return startUnder(t, certstest.New(t), config)
}

func (n *secured) join(t *testing.T, id int) *secured {
	return startUnder(t, n.certs, broker.Config{ID: id, Join: n.Addr()})
}

func startUnder(t *testing.T, certs *certstest.Set, config broker.Config) *secured {
	config.TLSCA, config.TLSCert, config.TLSKey = certs.CA, certs.BrokerCert, certs.BrokerKey
	n := &secured{node: start(t, config), certs: certs}
	n.admin = n.clientWith(t, client.Config{TLS: certs.Admin()})
	return n
}

func (n *secured) newUser(t *testing.T, acls ...client.ACL) string {
	t.Helper()
	name := fmt.Sprint("user", usersMade.Add(1))
	testkit.Must(t, n.admin.CreateUser(testkit.Context(t), name, password))
	if len(acls) > 0 {
		testkit.Must(t, n.admin.Grant(testkit.Context(t), name, acls...))
	}
	return name
}

func (n *secured) connect(t *testing.T, user, password string) *client.Client {
	return n.clientWith(t, client.Config{TLS: n.certs.Client(), User: user, Password: password})
}

func (n *secured) clientWith(t *testing.T, config client.Config) *client.Client {
	config.Brokers = []string{n.Addr()}
	c, err := client.New(config)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, c.Close()) })
	return c
}

// dial is anonymous when user is empty.
func (n *secured) dial(t *testing.T, user, password string) *grpc.ClientConn {
	return n.dialWith(t, n.certs.Client(), grpc.WithPerRPCCredentials(login{user, password}))
}

func (n *secured) dialAdmin(t *testing.T) *grpc.ClientConn { return n.dialWith(t, n.certs.Admin()) }

func (n *secured) dialWith(t *testing.T, config *tls.Config, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(n.Addr(), append(options, grpc.WithTransportCredentials(credentials.NewTLS(config)))...)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

type login struct{ user, password string }

func (l login) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if l.user == "" {
		return nil, nil
	}
	return map[string]string{"authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte(l.user+":"+l.password))}, nil
}

func (login) RequireTransportSecurity() bool { return true }
