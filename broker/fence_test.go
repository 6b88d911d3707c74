package broker_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func TestTheMetricCountsConflictsUntilTheyAreRemoved(t *testing.T) {
	dir := t.TempDir()
	n, kept := embedded.Start(t, broker.Config{Dir: dir}, embedded.HTTP), filepath.Join(dir, "conflicts", "metadata@2.9")
	expect := func(count string) {
		t.Helper()
		if !strings.Contains(n.Metrics(), "\nmillpond_conflicts "+count+"\n") {
			t.Errorf("millpond_conflicts is not %s", count)
		}
	}
	expect("0")
	testkit.Must(t, os.MkdirAll(kept, 0o700))
	expect("1")
	testkit.Must(t, os.Remove(kept))
	expect("0")
}
