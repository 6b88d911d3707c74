//go:build upgrade

// Package upgrade_test upgrades a cluster of the last release to this tree, a broker at a time, under traffic from
// the clients of both. `.ci/run upgrade` builds the release from the repository's history and runs it.
package upgrade_test

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
)

var release = flag.String("release", "", "the `directory` of the last release's broker and client, and of testdata/app built against it")

// runLimit bounds the whole run. It is long because nothing here judges speed.
const runLimit = 9 * time.Minute

func oldProgram(name string) string { return filepath.Join(*release, name) }

// A rollout is a cluster of three in mid-upgrade.
type rollout struct {
	*cluster.Cluster
	ctx       context.Context
	client    *client.Client
	newClient string           // The path of this tree's command.
	upgraded  map[int]bool     // These start as this tree's broker.
	args      map[int][]string // Each broker's command line.
	rounds    int
}

func TestRollingUpgrade(t *testing.T) {
	if *release == "" {
		t.Fatal("there is no -release: run `.ci/run upgrade`")
	}
	r := startRelease(t)
	recorder := history.NewRecorder()
	workload, err := traffic.Start(r.ctx, traffic.Config{Seed: 1, Brokers: r.Addrs, KafkaBrokers: r.KafkaAddrs, Recorder: recorder, OldBrokers: true})
	testkit.Must(t, err)
	defer workload.Close()
	r.createGapTopic(t)
	users := r.startOldUsers(t)
	kafkaRelay := r.startKafkaRelay(t)
	backups := r.startBackups(t)
	testkit.Must(t, r.WaitHealthy(r.ctx), workload.WarmUp(r.ctx))
	began := recorder.Now()

	// The metadata's leadership returns to broker 1, so any other keeps it only while that one is down.
	// With the order 2, 1, 3, each mixed stage has a leader of each version, with a follower of the other.
	step(t, "1 of 3", func(t *testing.T) {
		r.upgrade(t, 2)
		r.round(t, 1)
		r.roundWithout1(t, 2)
	})
	step(t, "2 of 3", func(t *testing.T) {
		r.upgrade(t, 1)
		r.round(t, 1)
		r.roundWithout1(t, 3)
		r.restartBehind(t, 3)
	})
	step(t, "3 of 3", func(t *testing.T) {
		r.upgrade(t, 3)
		r.awaitNewLevel(t)
		r.round(t, 1)
		r.widenAll(t)
		r.wantReleaseRefused(t)
	})

	recorder.With(func(h *history.History) { h.Faults = recorder.Since(began) })
	step(t, "results", func(t *testing.T) {
		testkit.Must(t, r.WaitHealthy(r.ctx), workload.Drain(r.ctx))
		written := users.finish(t)
		kafkaRelay.finish(t, written)
		backups.finish(t, written)
		r.compareReplicas(t, workload)
		workload.Close()
		recorder.With(func(h *history.History) {
			t.Logf("%v | %v | the release's program wrote %d", checker.Count(h), checker.CountKafka(h), written)
			for _, anomaly := range checker.Check(h) {
				t.Error(anomaly)
			}
		})
		r.Kill(r.IDs()...)
		r.wantNewEntries(t)
	})
}

// step runs a subtest on which the later ones depend.
func step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

func startRelease(t *testing.T) *rollout {
	r := &rollout{upgraded: map[int]bool{}, args: map[int][]string{}}
	var err error
	r.newClient, err = cluster.Build("./cmd/client")
	testkit.Must(t, err)
	r.Cluster = cluster.New(t, cluster.Config{Kafka: true, Prepare: func(id int, cmd *exec.Cmd) {
		r.args[id] = cmd.Args[1:]
		if !r.upgraded[id] {
			cmd.Path = oldProgram("broker")
		}
	}})
	t.Cleanup(func() { r.wantQuietLogs(t) }) // After a failure too, which the logs may explain.
	r.ctx = testkit.ContextFor(t, runLimit)
	r.client = connect(t, r.Cluster)
	return r
}

func connect(t *testing.T, brokers *cluster.Cluster) *client.Client {
	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, c.Close()) })
	return c
}

func (r *rollout) mixed() bool { return len(r.upgraded) < len(r.IDs()) }

// stop ends a broker as an operator does. The cluster is still mixed, so the release must know all that it has stored.
func (r *rollout) stop(t *testing.T, id int) {
	t.Helper()
	testkit.Must(t, r.Stop(r.ctx, id))
	if found := novelties(t, r.Dir(id)); len(found) > 0 {
		t.Fatalf("before the last upgrade, broker %d has stored what the release does not know: %q", id, found)
	}
}

// upgrade replaces a broker, which has to catch up from the others' bases.
func (r *rollout) upgrade(t *testing.T, id int) {
	r.stop(t, id)
	r.upgraded[id] = true
	r.returnBehind(t, id)
}

// restartBehind does the same without a change of version.
func (r *rollout) restartBehind(t *testing.T, id int) {
	r.stop(t, id)
	r.returnBehind(t, id)
}

// roundWithout1 runs a round under another leader of the metadata. Broker 1 then catches up.
func (r *rollout) roundWithout1(t *testing.T, leader int) {
	follower := r.IDs(1, leader)[0]
	r.stop(t, follower)
	// The follower misses this entry, so it cannot win the election.
	_, err := r.client.CreateTopic(r.ctx, client.TopicSpec{Name: fmt.Sprint("unseen-by-", follower)})
	testkit.Must(t, err)
	r.stop(t, 1)
	testkit.Must(t, r.Restart(r.ctx, follower))
	r.round(t, leader)
	r.returnBehind(t, 1)
}

// unlike returns a running broker of the other version, or any once all are upgraded.
func (r *rollout) unlike(upgraded bool) int {
	if ids := slices.DeleteFunc(r.Running(), func(id int) bool { return r.upgraded[id] == upgraded }); len(ids) > 0 {
		return ids[0]
	}
	return r.Running()[0]
}
