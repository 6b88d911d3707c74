package cluster_test

import (
	"context"
	"debug/buildinfo"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestTheseTestsBrokersCheckTheirInvariants(t *testing.T) {
	t.Parallel()
	for _, config := range []cluster.Config{{}, {Machine: &cluster.Machine{}}} {
		path, err := config.Program()
		testkit.Must(t, err)
		info, err := buildinfo.ReadFile(path)
		testkit.Must(t, err)
		if !slices.Contains(info.Settings, debug.BuildSetting{Key: "-tags", Value: "invariants"}) {
			t.Errorf("%s was built with %v", info.Path, info.Settings)
		}
	}
}

// runViolator is the child process of TestAViolatedInvariantIsReportedThoughTheBrokerWasKilled.
func runViolator(context.Context, []string) error {
	invariants.Violated("two leaders in term %d", 7)
	return nil
}

// The panic is another process's, so no exit gives it away: as when a kill comes while a broker panics.
func TestAViolatedInvariantIsReportedThoughTheBrokerWasKilled(t *testing.T) {
	t.Parallel()
	violate := true
	config := cluster.Config{Brokers: 1, Binary: program(t, "./cmd/broker"), Prepare: func(_ int, cmd *exec.Cmd) {
		if violate {
			cmd.Path, cmd.Args = "/bin/sh", append([]string{"sh", "-c", `"$0" violator; exec "$@"`, os.Args[0]}, cmd.Args...)
		}
	}}
	ctx := testkit.ContextFor(t, patience)
	c, err := cluster.Start(ctx, config)
	testkit.Must(t, err)
	violate = false
	restarted := c.Restart(ctx, 1)
	err = c.Close()
	testkit.Must(t, restarted)
	if want := "broker 1: invariant violated: two leaders in term 7"; err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("closing the cluster gave %v, want %q", err, want)
	}
}
