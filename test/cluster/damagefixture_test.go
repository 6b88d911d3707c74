package cluster_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/boltlog"
	"github.com/millpond-log/millpond/test/cluster"
)

// An estate is a fixture whose model covers the coordinators and the metadata too.
type estate struct {
	*fixture
	offset int64
	topics []string
}

func newEstate(t *testing.T, config cluster.Config, topicConfig map[string]string) *estate {
	t.Helper()
	t.Parallel()
	return &estate{fixture: newFixture(t, config, topicConfig), topics: []string{topic}}
}

// writeAll makes an acknowledged change to a partition, a coordinator and the metadata. It returns the new topic's name.
func (e *estate) writeAll() string {
	e.t.Helper()
	e.append(3)
	e.commitEnd()
	return e.addTopic(client.TopicSpec{Name: fmt.Sprintf("topic-%03d", len(e.topics))}).Name
}

func (e *estate) commitEnd() {
	e.t.Helper()
	e.offset = e.end()
	testkit.Must(e.t, e.client.CommitOffsets(e.ctx, group, client.GroupOffset{Topic: topic, Offset: e.offset}))
}

func (e *estate) addTopic(spec client.TopicSpec) client.Topic {
	e.t.Helper()
	created, err := e.client.CreateTopic(e.ctx, spec)
	testkit.Must(e.t, err)
	e.topics = append(e.topics, spec.Name)
	return created
}

func (e *estate) wantAll() {
	e.t.Helper()
	e.wantLog()
	if got := e.committed(); got != e.offset {
		e.t.Fatalf("the group's offset is %d, want %d", got, e.offset)
	}
	// A listing may come from a broker that is behind. A listing of moves first brings that broker up to date.
	asked := e.API(e.Running()[0])
	eventually(e.t, "the metadata to have a leader", func() error {
		_, err := asked.ListMoves(e.ctx, &millpondv1.ListMovesRequest{})
		return err
	})
	metadata, err := asked.Metadata(e.ctx, &millpondv1.MetadataRequest{AllTopics: true})
	testkit.Must(e.t, err)
	var names []string
	for _, t := range metadata.GetTopics() {
		names = append(names, t.GetName())
	}
	testkit.WantEqual(e.t, "the topics", names, slices.Sorted(slices.Values(e.topics))...)
}

// wantAllOn is wantAll for one of three brokers. It leaves that one alone with the latest changes, so that it must lead.
func (e *estate) wantAllOn(id int) {
	e.t.Helper()
	testkit.Must(e.t, e.WaitHealthy(e.ctx))
	others := e.IDs(id)
	e.Kill(others[0])
	e.writeAll()
	e.Kill(others[1])
	testkit.Must(e.t, e.Restart(e.ctx, others[0]))
	e.wantAll()
}

func (f *fixture) awaitHealth() {
	f.t.Helper()
	testkit.Must(f.t, f.WaitHealthy(f.ctx))
}

func (f *fixture) replicaDir(id int) string {
	f.t.Helper()
	dir, err := f.ReplicaDir(f.ctx, id, topic, 0)
	testkit.Must(f.t, err)
	return dir
}

func (f *fixture) flipText(id int, kind cluster.FileKind, text string) []cluster.Flip {
	f.t.Helper()
	flips, err := f.FlipText(id, kind, text)
	testkit.Must(f.t, err)
	return flips
}

// flipHeader damages a Bolt file where no start can miss it.
func (f *fixture) flipHeader(id int, kind cluster.FileKind) cluster.Flip {
	f.t.Helper()
	flip, err := f.FlipBit(id, filepath.Join(f.Dir(id), string(kind)), 40, 0)
	testkit.Must(f.t, err)
	return flip
}

func (f *fixture) awaitRepair(flips ...cluster.Flip) {
	f.t.Helper()
	eventually(f.t, "a repair", func() error {
		if i := slices.IndexFunc(flips, func(flip cluster.Flip) bool { return !flip.Repaired() }); i >= 0 {
			return fmt.Errorf("still damaged: %+v", flips[i])
		}
		return nil
	})
}

// awaitMetadataCheckpoint waits until a broker's metadata is all in a checkpoint that has text. Damage
// before that may end up in pages that the checkpoint frees, where it is harmless and is never repaired.
func (f *fixture) awaitMetadataCheckpoint(id int, text string) {
	f.t.Helper()
	copied := filepath.Join(f.t.TempDir(), "copy.db")
	eventually(f.t, "a checkpoint of the metadata", func() error {
		data, err := os.ReadFile(filepath.Join(f.Dir(id), string(cluster.MetadataDB)))
		testkit.Must(f.t, err)
		testkit.Must(f.t, os.WriteFile(copied, data, 0o600))
		log, _, err := boltlog.NewStorage(vfs.OS, copied).Open()
		if err != nil {
			return err // The broker wrote as we read.
		}
		testkit.Must(f.t, log.Close())
		if log.Last() != log.BasePosition() || !strings.Contains(string(log.Base().State), text) {
			return fmt.Errorf("the checkpoint is at %v, and the log at %v", log.BasePosition(), log.Last())
		}
		return nil
	})
}

// awaitProblem waits until a broker's status has a problem that contains text.
func (f *fixture) awaitProblem(id int, text string) {
	f.t.Helper()
	eventually(f.t, fmt.Sprintf("broker %d to report %q", id, text), func() error {
		status, err := f.API(id).ClusterStatus(f.ctx, &millpondv1.ClusterStatusRequest{})
		if err == nil && !strings.Contains(strings.Join(status.GetProblems(), "\n"), text) {
			err = fmt.Errorf("it reports %q", status.GetProblems())
		}
		return err
	})
}

// offline runs a command of the broker program on a broker's directory.
func (f *fixture) offline(id int, args ...string) *child {
	f.t.Helper()
	return spawn(f.t, exec.Command(program(f.t, "./cmd/broker"), append(args, "--dir", f.Dir(id))...))
}

// wantIntact stops a broker and verifies its directory.
func (f *fixture) wantIntact(id int) {
	f.t.Helper()
	testkit.Must(f.t, f.Stop(f.ctx, id))
	verify := f.offline(id, "verify")
	verify.stdout.await(f.t, `Problems: 0\.`)
	verify.wantExit(f.t, 0)
}

// wantDamage expects `broker verify` to find something that matches each pattern.
func (f *fixture) wantDamage(id int, patterns ...string) {
	f.t.Helper()
	verify := f.offline(id, "verify")
	verify.wantExit(f.t, 1)
	for _, pattern := range patterns {
		verify.stdout.await(f.t, pattern)
	}
}

// wantNoLeaders checks that for a while no broker answers for the partition, the coordinator or the metadata.
func (f *fixture) wantNoLeaders() {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, 2*probeTimeout)
	defer cancel()
	var probes sync.WaitGroup
	for _, id := range f.Running() {
		for what, ask := range map[string]func() error{
			"the partition": func() error { _, err := f.endOffsetOn(ctx, id); return err },
			"the coordinator": func() error {
				_, err := f.API(id).FetchOffsets(ctx, &millpondv1.FetchOffsetsRequest{Group: group})
				return err
			},
			"the metadata": func() error { _, err := f.API(id).ListMoves(ctx, &millpondv1.ListMovesRequest{}); return err },
		} {
			probes.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
					if ask() == nil {
						f.t.Errorf("%s answered through broker %d, though no running broker has all that was acknowledged", what, id)
						return
					}
				}
			})
		}
	}
	probes.Wait()
}
