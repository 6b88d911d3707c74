package brokercmd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	layoutFile   = "local.json"
	layoutFormat = 1

	// identityFile marks the directory of one node, as layoutFile marks that of a local cluster.
	identityFile = "node.json"
)

// A layout is the shape of a local cluster. It is saved beside the nodes'
// directories, because their data makes sense only with the same peers.
type layout struct {
	Format int `json:"format"`
	Nodes  int `json:"nodes"`
	Port   int `json:"port"`
}

func (l layout) addr(id int) string {
	return fmt.Sprintf("127.0.0.1:%d", l.Port+id-1)
}

func (l layout) peers() string {
	peers := make(addressesByID)
	for id := 1; id <= l.Nodes; id++ {
		peers[id] = l.addr(id)
	}
	return peers.String()
}

// checkPortsFree fails before any node records its peers, while another --port still works.
func (l layout) checkPortsFree() error {
	for id := 1; id <= l.Nodes; id++ {
		listener, err := net.Listen("tcp", l.addr(id))
		if err != nil {
			return err
		}
		listener.Close()
	}
	return nil
}

func hasFile(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return err == nil
}

func loadLayout(dir string) (l layout, found bool, err error) {
	path := filepath.Join(dir, layoutFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, false, nil
	}
	if err != nil {
		return l, false, err
	}
	err = json.Unmarshal(data, &l)
	if err == nil && l.Format > layoutFormat {
		return l, false, fmt.Errorf("%s has format %d, and this program reads up to %d; use a newer one", path, l.Format, layoutFormat)
	}
	if err != nil || l.Nodes < 1 || l.Port < 1 {
		return l, false, fmt.Errorf("%s is damaged; delete it and run again with the cluster's --nodes and --port", path)
	}
	return l, true, nil
}

func (l layout) save(disk vfs.FS, dir string) error {
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := vfs.MkdirDurable(disk, dir); err != nil {
		return err
	}
	return vfs.WriteFileAtomic(disk, filepath.Join(dir, layoutFile), append(data, '\n'))
}
