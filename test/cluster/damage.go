package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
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
	var paths []string
	// A running broker may remove a directory meanwhile, which then has no files.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if matches, _ := filepath.Match(string(kind), filepath.Base(path)); matches && err == nil {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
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

// A Flip is one bit that was changed in a file.
type Flip struct {
	Path   string
	Offset int64
	// damaged is the byte after the change, behind some of those before it: other
	// data that is later written here is unlikely to match them all.
	damaged []byte
}

const flipContextBytes = 32

// Repaired reports whether the damaged byte has been overwritten or removed.
func (f Flip) Repaired() bool {
	file, err := os.Open(f.Path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	now := make([]byte, len(f.damaged))
	_, err = file.ReadAt(now, f.Offset+1-int64(len(now)))
	return errors.Is(err, io.EOF) || err == nil && !bytes.Equal(now, f.damaged)
}

// FlipBit changes one bit, 0 to 7, of the byte at offset in a file of a broker,
// which may be running. A negative offset counts from the end. Bytes 16 to 79 of
// a Bolt file are a header, in which a broker that starts notices any flip.
func (c *Cluster) FlipBit(id int, path string, offset int64, bit int) (Flip, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return Flip{}, err
	}
	defer file.Close()
	if offset < 0 {
		if offset, err = file.Seek(offset, io.SeekEnd); err != nil {
			return Flip{}, err
		}
	}
	before := min(offset, flipContextBytes)
	data := make([]byte, before+1)
	if _, err := file.ReadAt(data, offset-before); err != nil {
		return Flip{}, fmt.Errorf("read byte %d of %s: %w", offset, path, err)
	}
	data[before] ^= 1 << bit
	c.note(fmt.Sprintf("flip bit %d of byte %d of %s", bit, offset, path), id)
	_, err = file.WriteAt(data[before:], offset)
	return Flip{Path: path, Offset: offset, damaged: data}, err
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
	data, err := os.ReadFile(path)
	if err != nil {
		return Flip{}, err
	}
	var offsets []int64
	isBolt := filepath.Ext(path) == ".db"
	for offset, b := range data {
		if b != 0 || !isBolt {
			offsets = append(offsets, int64(offset))
		}
	}
	if len(offsets) == 0 {
		return Flip{}, fmt.Errorf("%s has nothing to damage: %w", path, io.EOF)
	}
	return c.FlipBit(id, path, offsets[random.IntN(len(offsets))], random.IntN(8))
}
