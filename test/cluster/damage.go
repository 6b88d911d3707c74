package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/internal/damage"
)

// A FileKind is one of the kinds of file in a data directory.
type FileKind string

// The kinds of file, as patterns for their names.
const (
	Segment    FileKind = "*.log"
	Sidecar    FileKind = "*.ckpt"
	Base       FileKind = "base"
	MetadataDB FileKind = "metadata.db"
	VotesDB    FileKind = "votes.db"
)

// Files lists the files of a kind in dir and below, sorted, so a replica's
// segments come oldest first. Give it [Cluster.Dir] or [Cluster.ReplicaDir].
func Files(dir string, kind FileKind) []string {
	return damage.Files(vfs.OS, dir, string(kind))
}

// ReplicaDir returns where a broker keeps, or would keep, a partition. Some broker must be running.
func (c *Cluster) ReplicaDir(ctx context.Context, id int, topic string, partition int) (dir string, err error) {
	err = c.poll(ctx, fmt.Sprintf("the id of topic %q", topic), func(ctx context.Context) error {
		problem := errors.New("no broker is running")
		for _, asked := range c.Running() {
			metadata, err := c.API(asked).Metadata(ctx, &millpondv1.MetadataRequest{Topics: []string{topic}})
			if err == nil {
				dir = filepath.Join(c.Dir(id), "logs", fmt.Sprintf("%s-%d", metadata.GetTopics()[0].GetId(), partition))
				return nil
			}
			problem = err
		}
		return problem
	})
	return dir, err
}

// A Flip is one bit that was changed in a file, at Path and Offset.
type Flip damage.Flip

// Repaired reports whether the damaged byte has been overwritten or removed.
func (f Flip) Repaired() bool { return damage.Flip(f).Repaired() }

// FlipBit changes one bit, 0 to 7, of the byte at offset in a file of a broker,
// which may be running. A negative offset counts from the end. Bytes 16 to 79 of
// a Bolt file are a header, in which a broker that starts notices any flip.
func (c *Cluster) FlipBit(id int, path string, offset int64, bit int) (Flip, error) {
	c.note(fmt.Sprintf("flip bit %d of byte %d of %s", bit, offset, path), id)
	flip, err := damage.FlipBit(vfs.OS, path, offset, bit)
	return Flip(flip), err
}

// FlipText flips a bit in every copy of text in a broker's files of a kind:
// a record's value in the segments, say, or a topic's name in the metadata. It fails if there is none.
func (c *Cluster) FlipText(id int, kind FileKind, text string) ([]Flip, error) {
	var flips []Flip
	for _, path := range Files(c.Dir(id), kind) {
		data, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return flips, err
		}
		for from := 0; text != ""; from += len(text) {
			at := bytes.Index(data[from:], []byte(text))
			if at < 0 {
				break
			}
			from += at
			flip, err := c.FlipBit(id, path, int64(from), 0)
			if err != nil {
				return flips, err
			}
			flips = append(flips, flip)
		}
	}
	if len(flips) == 0 {
		return nil, fmt.Errorf("no %s of broker %d holds %q", kind, id, text)
	}
	return flips, nil
}

// FlipRandomBit flips a bit in a file of a broker. In a Bolt file, which is mostly
// empty, it picks a byte that is not zero. An empty file gives io.EOF.
func (c *Cluster) FlipRandomBit(id int, path string, random *rand.Rand) (Flip, error) {
	offset, err := damage.PickByte(vfs.OS, path, random)
	if err != nil {
		return Flip{}, err
	}
	return c.FlipBit(id, path, offset, random.IntN(8))
}
