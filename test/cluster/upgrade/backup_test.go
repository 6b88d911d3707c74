//go:build upgrade

package upgrade_test

import (
	"testing"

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
