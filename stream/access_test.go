package stream_test

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/stream"
)

func TestAPipelineRunsWithTheDocumentedACLs(t *testing.T) {
	t.Parallel()
	const password = "correct horse battery"
	certs, r := certstest.New(t), &rig{t: t, ctx: t.Context()}
	node, err := broker.Start(broker.Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: testkit.Quiet, TLSCA: certs.CA, TLSCert: certs.BrokerCert, TLSKey: certs.BrokerKey,
	})
	testkit.Must(r.t, err)
	t.Cleanup(func() { testkit.Must(r.t, node.Close()) })
	connect := func(cfg client.Config) *client.Client {
		cfg.Brokers = []string{node.Addr()}
		c, err := client.New(cfg)
		testkit.Must(r.t, err)
		t.Cleanup(func() { testkit.Must(r.t, c.Close()) })
		return c
	}
	r.Client = connect(client.Config{TLS: certs.Admin()})
	r.create("in", 1)
	r.create("out", 1)
	r.send(0, "a1 a2 b7")
	testkit.Must(r.t, r.CreateUser(r.ctx, "job", password))
	testkit.Must(r.t, r.Grant(r.ctx, "job",
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "in"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTopic, Name: "__pipeline.p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "__pipeline.p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTransactionalID, Name: "__pipeline.p"},
	))
	job := connect(client.Config{TLS: certs.Client(), User: "job", Password: password})
	testkit.WantError(r.t, counter(once).Run(r.ctx, job), client.ErrDenied, `"out"`)

	testkit.Must(r.t, r.Grant(r.ctx, "job", client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTopic, Name: "out"}))
	testkit.Must(r.t, counter(once).Run(r.ctx, job))
	r.holds("out", "a@0=2")

	r.produce([]client.Record{{Topic: "in", Value: []byte("ahead"), EventTime: time.Now().Add(2 * time.Hour)}})
	testkit.WantError(r.t, counter(once).Run(r.ctx, job), client.ErrDenied, `grant its user admin on topic "__late.p"`)
	testkit.Must(r.t, r.Grant(r.ctx, "job", client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTopic, Name: "__late.p"}))
	testkit.WantError(r.t, counter(once).Run(r.ctx, job), stream.ErrLateRecords)
	r.holds("__late.p", "ahead")
}
