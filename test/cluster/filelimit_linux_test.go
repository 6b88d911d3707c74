package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// The Bolt files do not pass through the simulated disk, so here the kernel fails the writes.
func TestMetadataLeaderWhoseRealWritesFailStaysUpAndRecovers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{}, nil)
	f.append(20)
	victim := f.metadataLeader(1)
	others := f.IDs(victim)
	lift := f.forbidFileWrites(victim)
	frozen := f.boltFiles(victim)

	// The leader cannot store this, so it has to make way.
	created := []string{"during"}
	f.createThrough(victim, "during")
	if leader := f.metadataLeader(others[0]); leader == victim {
		t.Fatalf("broker %d still leads the metadata, which it cannot write", victim)
	}
	eventually(t, "the victim to report its failed write", func() error {
		if err := f.CheckHealth(f.ctx, victim); err == nil || !strings.Contains(err.Error(), "metadata.db: file too large") {
			return errors.Join(errors.New("it names no such failure"), err)
		}
		return nil
	})
	f.append(20)

	// Every group elects again, and asks the victim for a vote that it cannot store.
	for round := range 2 {
		testkit.Must(t, f.Restart(f.ctx, others...))
		created = append(created, fmt.Sprint("after-election-", round))
		f.createThrough(others[round], created[len(created)-1])
		f.append(20)
	}
	f.wantLog()
	if !slices.Equal(f.boltFiles(victim), frozen) {
		t.Fatal("the limit did not stop the writes to the Bolt files")
	}
	if crashes := f.Crashes(); len(crashes) > 0 {
		t.Fatal(errors.Join(crashes...))
	}

	lift()
	testkit.Must(t, f.WaitHealthy(f.ctx))
	f.awaitTopicsOn(victim, created)
	eventually(t, "both Bolt files to be written again", func() error {
		if now := f.boltFiles(victim); now[0] == frozen[0] || now[1] == frozen[1] {
			return errors.New("one is as it was")
		}
		return nil
	})
	// With one other broker down, every change needs the disk of the victim.
	f.wantLogOn(victim)
	if running := f.Running(); len(running) == len(f.IDs()) {
		f.Kill(others[0])
	}
	created = append(created, "recovered")
	f.createThrough(victim, "recovered")

	f.restart(f.IDs()...)
	f.awaitTopicsOn(victim, created)
	f.wantLog()
}

// forbidFileWrites makes each of a broker's writes to a file fail with EFBIG, those to its own log included.
func (f *fixture) forbidFileWrites(id int) (lift func()) {
	f.t.Helper()
	pid := f.Pid(id)
	var usual unix.Rlimit
	testkit.Must(f.t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &usual))
	testkit.Must(f.t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 0, Max: usual.Max}, nil))
	return func() { testkit.Must(f.t, unix.Prlimit(pid, unix.RLIMIT_FSIZE, &usual, nil)) }
}

// boltFiles returns the contents of a broker's metadata.db and votes.db.
func (f *fixture) boltFiles(id int) (contents []string) {
	f.t.Helper()
	for _, kind := range []cluster.FileKind{cluster.MetadataDB, cluster.VotesDB} {
		paths := cluster.Files(f.Dir(id), kind)
		if len(paths) != 1 {
			f.t.Fatalf("broker %d has %q for %s", id, paths, kind)
		}
		data, err := os.ReadFile(paths[0])
		testkit.Must(f.t, err)
		contents = append(contents, string(data))
	}
	return contents
}

// createThrough creates a topic with a client that lists one broker first. It needs the
// others too: a broker that cannot store a change passes it on, but cannot confirm it.
func (f *fixture) createThrough(id int, name string) {
	f.t.Helper()
	brokers := []string{f.Addr(id)}
	for _, other := range f.IDs(id) {
		brokers = append(brokers, f.Addr(other))
	}
	c, err := client.New(client.Config{Brokers: brokers, Timeout: patience})
	testkit.Must(f.t, err)
	defer c.Close()
	_, err = c.CreateTopic(f.ctx, client.TopicSpec{Name: name})
	testkit.Must(f.t, err)
}

func (f *fixture) awaitTopicsOn(id int, names []string) {
	f.t.Helper()
	eventually(f.t, fmt.Sprintf("broker %d to know the topics", id), func() error {
		metadata, err := f.API(id).Metadata(f.ctx, &millpondv1.MetadataRequest{AllTopics: true})
		for _, name := range names {
			if err == nil && !slices.ContainsFunc(metadata.GetTopics(), func(t *millpondv1.Topic) bool { return t.GetName() == name }) {
				err = fmt.Errorf("it lacks %q", name)
			}
		}
		return err
	})
}
