package stream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/stream"
)

func TestAPipelineRunsWithTheDocumentedACLs(t *testing.T) {
	t.Parallel()
	r := emptyRig(t, embedded.TLS(certstest.New(t)))
	r.Create("in", 1)
	r.Create("out", 1)
	r.send(0, "a1 a2 b7")
	testkit.Must(r.T, r.CreateUser(r.Ctx, "job", embedded.Password))
	testkit.Must(r.T, r.Grant(r.Ctx, "job",
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "in"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTopic, Name: "__pipeline.p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "__pipeline.p"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTransactionalID, Name: "__pipeline.p"},
	))
	job := r.node.LogIn(t, "job", embedded.Password).Client
	testkit.WantError(r.T, counter(once).Run(r.Ctx, job), client.ErrDenied, `"out"`)

	testkit.Must(r.T, r.Grant(r.Ctx, "job", client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTopic, Name: "out"}))
	testkit.Must(r.T, counter(once).Run(r.Ctx, job))
	r.holds("out", "a@0=2")

	r.produce([]client.Record{{Topic: "in", Value: []byte("ahead"), EventTime: time.Now().Add(2 * time.Hour)}})
	testkit.WantError(r.T, counter(once).Run(r.Ctx, job), client.ErrDenied, `grant its user admin on topic "__late.p"`)
	testkit.Must(r.T, r.Grant(r.Ctx, "job", client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceTopic, Name: "__late.p"}))
	testkit.WantError(r.T, counter(once).Run(r.Ctx, job), stream.ErrLateRecords)
	r.holds("__late.p", "ahead")
}

func TestAPipelineStopsIfItCannotTellWhetherATopicIsCompacted(t *testing.T) {
	t.Parallel()
	r := emptyRig(t, embedded.TLS(certstest.New(t)))
	r.Create("in", 1)
	r.Create("out", 1, "cleanup.policy=compact")
	r.send(0, "a1 a2 b7")
	testkit.Must(t, r.CreateUser(r.Ctx, "job", embedded.Password))
	testkit.Must(t, r.Grant(r.Ctx, "job", client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceCluster}))
	job := r.node.LogIn(t, "job", embedded.Password).Client
	for _, topic := range []string{"__pipeline.p", "out"} {
		hiding := client.Binding{Principal: "User:job", Deny: true, Operation: client.OperationDescribeConfigs, Kind: client.ResourceTopic, Name: topic}
		testkit.Must(t, r.CreateBindings(r.Ctx, hiding))
		testkit.WantError(t, counter(once).Run(r.Ctx, job), client.ErrDenied, `topic "`+topic+`" is compacted`)
		r.holds("out", "")
		testkit.Must(t, r.DeleteBindings(r.Ctx, hiding))
	}
	testkit.Must(t, counter(once).Run(r.Ctx, job))
	r.holds("out", "a@0=2")

	testkit.Must(t, r.CreateBindings(r.Ctx, client.Binding{Principal: "User:job", Deny: true, Operation: client.OperationDescribeConfigs, Kind: client.ResourceTopic, Name: "in"}))
	result, err := stream.Reset(r.Ctx, job, stream.ResetConfig{Name: "p"})
	if err != nil || !strings.Contains(strings.Join(result.Warnings, "\n"), `topic "in" may be compacted`) {
		t.Errorf("a reset warns of %q (%v)", result.Warnings, err)
	}
}
