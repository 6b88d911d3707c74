//go:build upgrade

package upgrade_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
	"github.com/millpond-log/millpond/test/cluster/internal/traffic"
)

// wantAgreement compares the topics of the running brokers, each of which answers from its own copy of the metadata.
func (r *rollout) wantAgreement(t *testing.T) {
	t.Helper()
	ids := r.Running()
	testkit.Retry(t, "the brokers agree on the topics", func() error {
		want, err := r.placements(ids[0])
		for _, id := range ids[1:] {
			got, problem := r.placements(id)
			err = errors.Join(err, problem, difference(fmt.Sprintf("brokers %d and %d", id, ids[0]), got, want))
		}
		return err
	})
}

func (r *rollout) placements(id int) (lines []string, err error) {
	response, err := r.API(id).Metadata(r.ctx, &api.MetadataRequest{AllTopics: true})
	for _, topic := range response.GetTopics() {
		for _, p := range topic.GetPartitions() {
			lines = append(lines, fmt.Sprint(topic.GetName(), " ", topic.GetId(), " ", topic.GetConfig(), p.GetPartition(), p.GetReplicas()))
		}
	}
	return lines, err
}

func difference(what string, got, want []string) error {
	only := func(these, others []string) []string {
		return slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(others, line) })
	}
	if gained, lost := only(got, want), only(want, got); len(gained)+len(lost) > 0 {
		return fmt.Errorf("%s differ: only the first has %q, and only the second %q", what, gained, lost)
	}
	return nil
}

// compareReplicas has each broker's replicas answer for the quiet cluster. Each broker has applied the same logs with
// another mix of versions, so an entry that the two treat differently shows here.
func (r *rollout) compareReplicas(t *testing.T, workload *traffic.Workload) {
	var want []string
	for _, leader := range r.IDs() {
		// The last of the others hands over to the leader. The first has missed that, and only makes up a majority.
		others := r.IDs(leader)
		testkit.Must(t, r.WaitHealthy(r.ctx), r.Stop(r.ctx, others[0]), r.Stop(r.ctx, others[1]), r.Restart(r.ctx, others[0]))
		got := r.offsets(t)
		if want == nil {
			want = got
		}
		testkit.Must(t, difference(fmt.Sprintf("the offsets under brokers %d and 1", leader), got, want), workload.ReadBack(r.ctx), r.Restart(r.ctx, others[1]))
	}
	r.wantAgreement(t)
}

// offsets lists those of every partition and group.
func (r *rollout) offsets(t *testing.T) (lines []string) {
	topics, err := r.client.ListTopics(r.ctx)
	testkit.Must(t, err)
	for _, topic := range topics {
		offsets, err := r.client.ListOffsets(r.ctx, client.OffsetQuery{Topic: topic.Name})
		testkit.Must(t, err)
		for _, p := range offsets {
			lines = append(lines, fmt.Sprintf("%s/%d from %d to %d", topic.Name, p.Partition, p.StartOffset, p.EndOffset))
		}
	}
	groups, err := r.client.ListGroups(r.ctx)
	testkit.Must(t, err)
	for _, group := range groups {
		offsets, err := r.client.FetchOffsets(r.ctx, group)
		testkit.Must(t, err)
		for _, o := range offsets {
			lines = append(lines, fmt.Sprintf("group %s at %d in %s/%d", group, o.Offset, o.Topic, o.Partition))
		}
	}
	return lines
}

// wantReleaseRefused starts the release's broker as a newcomer, and in place of an upgraded one.
func (r *rollout) wantReleaseRefused(t *testing.T) {
	wantRefused := func(reason string, args ...string) {
		t.Helper()
		err := spawn(t, io.Discard, oldProgram("broker"), args...).finish(t)
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.Contains(err.Error(), reason) {
			t.Fatalf("the release's broker %q ended with %v, want a refusal that has %q", args, err, reason)
		}
	}
	wantRefused("run a newer version", "serve", "--id", "4", "--dir", t.TempDir(), "--listen", testkit.ReserveAddr(t), "--join", r.Addr(1))
	testkit.Must(t, r.Stop(r.ctx, 3))
	wantRefused("has format 2", r.args[3]...)
	testkit.Must(t, r.Restart(r.ctx, 3), r.WaitHealthy(r.ctx))
	if status, err := r.client.ClusterStatus(r.ctx); err != nil || len(status.Brokers) != 3 {
		t.Fatalf("the brokers are %+v, %v", status.Brokers, err)
	}
}

var (
	// A broker mends what it cannot read with only a warning, so those count too.
	alarming = regexp.MustCompile(`level=(WARN|ERROR)|^panic: |^fatal error: `)
	// The test stops brokers, at times two at once.
	ofAnOutage = regexp.MustCompile(`level=WARN msg="(a broker is still unreachable|stepping down|cannot connect to another broker|not in a cluster yet)"`)
)

func (r *rollout) wantQuietLogs(t *testing.T) {
	dir, err := cluster.TempDir()
	testkit.Must(t, err, r.SaveLogs(dir))
	for _, id := range r.IDs() {
		log, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("broker-%d.log", id)))
		testkit.Must(t, err)
		if !strings.Contains(string(log), "level=INFO") {
			t.Errorf("the log of broker %d is not in the form that this test reads", id)
		}
		for line := range strings.Lines(string(log)) {
			if alarming.MatchString(line) && !ofAnOutage.MatchString(line) {
				t.Errorf("broker %d logged: %s", id, line)
			}
		}
	}
}
