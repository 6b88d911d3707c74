package cluster

import (
	"context"
	"flag"
	"os"
	"testing"
	"time"
)

// New starts a healthy cluster that lasts until the test ends. The test fails if
// a broker exits by itself. A failed test prints the ends of the brokers' logs,
// and under "go test -artifacts" it keeps the whole logs.
func New(t testing.TB, config Config) *Cluster {
	t.Helper()
	if _, err := config.Program(); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	c, err := Start(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Kill(c.allIDs()...)
		if t.Failed() || len(c.Crashes()) > 0 {
			t.Logf("the ends of the brokers' logs:\n%s", c.LogTails())
			c.saveArtifacts(t)
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func (c *Cluster) saveArtifacts(t testing.TB) {
	if f := flag.Lookup("test.artifacts"); f == nil || f.Value.String() != "true" {
		return
	}
	// A test may have several clusters.
	dir, err := os.MkdirTemp(t.ArtifactDir(), "cluster-")
	if err == nil {
		err = c.SaveLogs(dir)
	}
	if err != nil {
		t.Errorf("save the brokers' logs: %v", err)
		return
	}
	t.Logf("the whole logs are in %s", dir)
}
