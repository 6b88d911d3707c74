package cluster_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestLocalServesANodeThatHasRunSecuredOnlyIfInsecure(t *testing.T) {
	t.Parallel()
	dir := tempDir(t)
	node, err := datadir.Open(vfs.OS, filepath.Join(dir, "node-1"))
	testkit.Must(t, err)
	testkit.Must(t, node.MarkSecured())
	testkit.Must(t, node.Close())
	args := []string{"--nodes", "1", "--dir", dir, "--port", fmt.Sprint(reservePorts(t, 1).First)}

	wantRefusal(t, spawn(t, localCommand(t, args...)), "has run with TLS")
	local, _, _ := startLocal(t, append(args, "--insecure")...)
	local.terminate(t)
}
