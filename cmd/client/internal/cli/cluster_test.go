package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// faultyBroker starts a broker whose disk the test controls. It founds the shell's cluster, or joins it.
func (s *shell) faultyBroker(id int) (disk *faultfs.FS, dir string) {
	s.t.Helper()
	disk, dir = faultfs.New(1), s.t.TempDir()
	n := embedded.Start(s.t, broker.Config{ID: id, Dir: dir, Join: s.address},
		embedded.In(broker.Environment{FS: disk, ScrubBytesPerSecond: 1 << 30}), embedded.MayFail)
	if s.address == "" {
		s.address = n.Addr()
	}
	return disk, dir
}

func (s *shell) problems() []string {
	s.t.Helper()
	status := decoded[clusterDetail](s.run("cluster status --json"))
	if status.Healthy != (len(status.Problems) == 0) {
		s.t.Fatalf("the status is %+v", status)
	}
	return status.Problems
}

// awaitProblems waits until the first problems begin with these texts, or with none until there are none.
func (s *shell) awaitProblems(want ...string) (got []string) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the problems are %q", got)
		}
	}()
	testkit.Eventually(s.t, "the problems to be "+strings.Join(want, "; "), func() bool {
		got = s.problems()
		return len(got) >= len(want) && slices.EqualFunc(got[:min(len(got), max(len(want), 1))], want, strings.HasPrefix)
	})
	return got
}

func TestAFullDiskIsNotHealthy(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := &shell{t: t}
		disk, _ := s.faultyBroker(1)
		s.fill("t", 1)
		s.awaitProblems()
		disk.SetFreeBytes(0)
		s.awaitProblems(`partition 0 of "t" refuses writes for lack of disk space`, "the disk of broker 1 is full")
		s.run("cluster status").reports("is not healthy")
		s.run("cluster status --check").exits(ExitFailure, "not healthy", "lack of disk space")
		disk.SetFreeBytes(1 << 40)
		s.awaitProblems()
		s.run("cluster status --check").reports("is healthy")
	})
}

func TestAnOfflinePartitionComesBeforeAnyNumberOfLesserProblems(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.join(2)
		stop := s.join(3)
		s.run("topic create a -p 24 -r 3").succeeds()
		s.run("topic create z -p 3 -r 1").succeeds()
		s.awaitProblems()
		stop()
		got := s.awaitProblems("partition ", "broker 3 is down", "33 replicas are not in sync: ")
		if !strings.HasSuffix(got[0], `of "z" has no leader that is ready`) || !strings.HasSuffix(got[2], ", and 23 more") {
			t.Errorf("the problems are %q", got)
		}
		s.run("consume z -e --timeout 2s").exits(ExitFailure, `topic "z" partition `, "Raft group ")
	})
}

func TestABrokerThatIsCutOffSaysSoFirst(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		stops := []func(){s.join(2), s.join(3)}
		s.awaitProblems()
		for _, stop := range stops {
			stop()
		}
		s.awaitProblems("the broker reaches 1 of the 3 that vote on the metadata", "the metadata has no leader", "8 coordinators have no leader", "2 brokers are down")
	})
}

func TestAnotherBrokersStoppedReplicaIsReportedWithItsCause(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		disk, _ := s.faultyBroker(2)
		s.run("topic create t -p 2 -r 1").succeeds()
		s.awaitProblems()
		topic := decoded[topicDetail](s.run("topic describe t --json"))
		disk.FailWhen(func(_ faultfs.Op, path string) error {
			if strings.Contains(path, topic.ID) {
				return syscall.EIO
			}
			return nil
		})
		remote := slices.IndexFunc(topic.Partitions, func(p partitionDetail) bool { return p.Replicas[0] == 2 })
		s.pipe("lost\n", "produce t --timeout 1s -p", strconv.Itoa(remote)).exits(ExitFailure)
		testkit.Eventually(t, "the cause to be reported", func() bool {
			problems := strings.Join(s.problems(), "\n")
			return strings.Contains(problems, `of "t" on broker 2: `) && strings.Contains(problems, syscall.EIO.Error())
		})
	})
}

func TestDamageIsReportedUntilItIsGone(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := &shell{t: t}
		_, dir := s.faultyBroker(1)
		s.run("topic create t -c segment.bytes=4KiB").succeeds()
		const value = "the only copy"
		for _, line := range []string{value, strings.Repeat("x", 5000), "next", "last"} {
			s.pipe(line+"\n", "produce t --compression none").succeeds()
		}
		s.awaitProblems()
		files, _ := filepath.Glob(filepath.Join(dir, "logs", "*", "*"))
		for _, file := range files {
			if data, _ := os.ReadFile(file); bytes.Contains(data, []byte(value)) {
				testkit.Must(t, os.WriteFile(file, bytes.Replace(data, []byte("only"), []byte("ugly"), 1), 0o600))
			}
		}
		s.awaitProblems(`a replica has damage that it could not repair: partition 0 of "t" on broker 1`)
		s.run("topic trim t --before 3 --yes").succeeds()
		s.awaitProblems()
	})
}
