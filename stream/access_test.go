package stream_test

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/stream"
)

func TestAPipelineRunsWithTheDocumentedACLs(t *testing.T) {
	t.Parallel()
	const password = "correct horse battery"
	certs, r := certstest.New(t), &rig{t: t, ctx: t.Context()}
	node, err := broker.Start(broker.Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: quiet, TLSCA: certs.CA, TLSCert: certs.BrokerCert, TLSKey: certs.BrokerKey,
	})
	r.check(err)
	t.Cleanup(func() { r.check(node.Close()) })
	connect := func(cfg client.Config) *client.Client {
		cfg.Brokers = []string{node.Addr()}
		c, err := client.New(cfg)
		r.check(err)
		t.Cleanup(func() { r.check(c.Close()) })
		return c
	}
	r.Client = connect(client.Config{TLS: certs.Admin()})
	r.create("in", 1)
	r.create("out", 1)
	r.send(0, "a1 a2 b7")
	r.check(r.CreateUser(r.ctx, "job", password))
	r.check(r.Grant(r.ctx, "job",
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "in"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTopic, Name: "__pipeline.p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "__pipeline.p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTransactionalID, Name: "__pipeline.p"},
	))
	job := connect(client.Config{TLS: certs.Client(), User: "job", Password: password})
	r.fails(counter(once).Run(r.ctx, job), client.ErrDenied, `"out"`)

	r.check(r.Grant(r.ctx, "job", client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTopic, Name: "out"}))
	r.check(counter(once).Run(r.ctx, job))
	r.holds("out", "a@0=2")

	r.produce([]client.Record{{Topic: "in", Value: []byte("ahead"), EventTime: time.Now().Add(2 * time.Hour)}})
	r.fails(counter(once).Run(r.ctx, job), client.ErrDenied, `grant its user admin on topic "__late.p"`)
	r.check(r.Grant(r.ctx, "job", client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTopic, Name: "__late.p"}))
	r.fails(counter(once).Run(r.ctx, job), stream.ErrLateRecords)
	r.holds("__late.p", "ahead")
}
