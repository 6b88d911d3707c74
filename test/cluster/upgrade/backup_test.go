//go:build upgrade

package upgrade_test

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func TestDenialsAndTheReleasesBackups(t *testing.T) {
	if *release == "" {
		t.Fatal("there is no -release: run `.ci/run upgrade`")
	}
	start := func() (*embedded.Driver, command) {
		node := embedded.Start(t, broker.Config{})
		return node.Connect(t, client.Config{}), command{oldProgram("client"), node.Addr()}
	}
	source, oldAtSource := start()
	source.Create("orders", 1)
	byTree, byRelease := "file://"+t.TempDir(), "file://"+t.TempDir()
	backUp := func() {
		_, err := backup.Run(source.Ctx, source.Client, backup.RunConfig{To: byTree, Logger: testkit.Quiet})
		testkit.Must(t, err)
	}
	backUp()
	_, oldAtTarget := start()
	oldAtTarget.run(t, "backup restore --from %s", byTree)

	denial := client.Binding{Principal: "User:*", Deny: true, Operation: client.OperationRead, Kind: client.ResourceTopic, Name: "orders"}
	testkit.Must(t, source.CreateBindings(source.Ctx, denial))
	backUp()
	target, oldAtTarget := start()
	oldAtTarget.wantRefusal(t, "format version 2", "backup restore --from %s", byTree)

	oldAtSource.run(t, "backup run --to %s", byRelease)
	_, err := backup.Restore(target.Ctx, target.Client, backup.RestoreConfig{From: byRelease})
	testkit.Must(t, err)
	restored, err := target.ListBindings(target.Ctx)
	testkit.Must(t, err)
	testkit.WantEqual(t, "the bindings in the release's backup", restored, denial)
}

func TestTheReleaseRefusesToRestoreWhatWasPruned(t *testing.T) {
	if *release == "" {
		t.Fatal("there is no -release: run `.ci/run upgrade`")
	}
	node := embedded.Start(t, broker.Config{})
	c, old, url := node.Connect(t, client.Config{}), command{oldProgram("client"), node.Addr()}, "file://"+t.TempDir()
	c.Create("orders", 1)
	c.Create("gone", 1)
	send := func(value string) { c.Send(client.Record{Topic: "orders", Value: []byte(value)}) }
	send("before")
	old.run(t, "backup run --to %s", url)
	_, err := backup.Prune(c.Ctx, backup.PruneConfig{From: url, Before: time.Now()})
	testkit.Must(t, err)
	old.wantRefusal(t, "is missing", "backup restore --topic orders --as copy --from %s", url)

	// Its runs go on, since they need only the head.
	send("after")
	testkit.Must(t, c.DeleteTopic(c.Ctx, "gone"))
	old.run(t, "backup run --to %s", url)
	verified, err := backup.Verify(c.Ctx, backup.VerifyConfig{From: url})
	testkit.Must(t, err)
	status, err := backup.ReadStatus(c.Ctx, url)
	if err != nil || len(status.Deleted) != 1 || verified.Batches != 2 {
		t.Fatalf("the status is %+v with %v, and the backup has %d batches", status, err, verified.Batches)
	}
	_, err = backup.Restore(c.Ctx, c.Client, backup.RestoreConfig{From: url, Topic: "orders", As: "copy"})
	testkit.Must(t, err)
	if got := c.Records("copy"); len(got) != 2 {
		t.Errorf("the copy has %d records, want 2", len(got))
	}

	_, err = backup.Run(c.Ctx, c.Client, backup.RunConfig{To: url, Logger: testkit.Quiet})
	testkit.Must(t, err)
	old.wantRefusal(t, "format version 2", "backup restore --topic orders --as other --from %s", url)
}
