package broker_test

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func expectNoStart(t *testing.T, config broker.Config, says string) {
	t.Helper()
	config.Listen, config.Logger = cmp.Or(config.Listen, testkit.AnyPort), testkit.Logger(t)
	started, err := broker.Start(config)
	if err == nil {
		// A cluster that is slow to answer is recognised after the start.
		err = started.Ready(testkit.Context(t))
		testkit.Must(t, started.Close())
	}
	if err == nil || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want an error that says %q", err, says)
	}
}

// contents returns every file under dir.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	testkit.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func TestABadStartIsRefusedAndTheDataIsKept(t *testing.T) {
	t.Parallel()
	n, stranger := embedded.StartPlain(t, broker.Config{}), embedded.StartPlain(t, broker.Config{ID: 2})
	n.Create(t, "t", 1)
	n.Write(t, "t", "a")
	expectNoStart(t, broker.Config{Dir: n.Config.Dir}, "locked by another broker")
	expectNoStart(t, broker.Config{Dir: t.TempDir(), ID: 1, Join: n.Addr()}, "broker id 1 is taken")
	n.Write(t, "t", "b")
	testkit.Must(t, n.Close())

	taken, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	defer taken.Close()
	for says, config := range map[string]broker.Config{
		"cannot listen on " + taken.Addr().String(): {Listen: taken.Addr().String()},
		"belongs to another cluster":                {Join: stranger.Addr()},
		"belongs to broker 1, not broker 3":         {ID: 3},
		"does not list this broker":                 {Peers: map[int]string{2: stranger.Addr()}},
		"give only one of them":                     {Peers: map[int]string{2: stranger.Addr()}, Join: stranger.Addr()},
		"is a wildcard":                             {Advertise: strings.Replace(taken.Addr().String(), "127.0.0.1", "0.0.0.0", 1)},
	} {
		config.Dir = n.Config.Dir
		expectNoStart(t, config, says)
	}

	identity := filepath.Join(n.Config.Dir, "node.json")
	original := contents(t, n.Config.Dir)[identity]
	testkit.Must(t, os.WriteFile(identity, []byte(regexp.MustCompile(`"format": \d`).ReplaceAllString(original, `"format": 3`)), 0o600))
	before := contents(t, n.Config.Dir)
	expectNoStart(t, broker.Config{Dir: n.Config.Dir}, "format 3, which is newer")
	if !maps.Equal(before, contents(t, n.Config.Dir)) {
		t.Error("a directory of a newer format was changed")
	}
	testkit.Must(t, os.WriteFile(identity, []byte(original), 0o600))

	embedded.StartPlain(t, broker.Config{Dir: n.Config.Dir}).WantLog(t, "t", 0, "a", "b")
	if theirs, err := stranger.API.Metadata(testkit.Context(t), &api.MetadataRequest{AllTopics: true}); len(theirs.GetBrokers()) != 1 || len(theirs.GetTopics()) != 0 {
		t.Errorf("the other cluster now has %v (%v)", theirs, err)
	}
}

func TestAFirstStartThatFailsDoesNotClaimTheDirectory(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	defer taken.Close()
	// The likely cause is a second broker that was given the first one's command line.
	dir := t.TempDir()
	expectNoStart(t, broker.Config{Dir: dir, Listen: taken.Addr().String()}, "cannot listen")
	embedded.StartPlain(t, broker.Config{Dir: dir, ID: 2})
}

func TestAJoinUnderATakenIDDoesNotClaimTheDirectory(t *testing.T) {
	t.Parallel()
	first, dir := embedded.StartPlain(t, broker.Config{}), t.TempDir()
	expectNoStart(t, broker.Config{Dir: dir, ID: 1, Join: first.Addr()}, "choose another id")
	embedded.StartPlain(t, broker.Config{Dir: dir, ID: 2, Join: first.Addr()})
}

func TestABrokerThatCannotSyncItsDirectoryStartsOnlyOnceItCan(t *testing.T) {
	t.Parallel()
	dir, disk := t.TempDir(), faultfs.New(1)
	config, environment := broker.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: testkit.Quiet}, broker.Environment{FS: disk}
	disk.FailWhen(func(op faultfs.Op, path string) error {
		if op == faultfs.OpSyncDir && path == dir {
			return syscall.EIO
		}
		return nil
	})
	if _, err := broker.StartIn(environment, config); !errors.Is(err, syscall.EIO) || !strings.Contains(err.Error(), dir) {
		t.Fatalf("the start got %v", err)
	}

	disk.FailWhen(nil)
	started, err := broker.StartIn(environment, config)
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(started.Ready(t.Context()), started.Close()))
}
