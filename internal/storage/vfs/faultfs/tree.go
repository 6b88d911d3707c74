package faultfs

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// node is a file or a directory that the file system has seen.
type node struct {
	// children is nil for a file. It holds the names as they are now.
	children map[string]*node
	// links are a directory's unsynced changes, oldest first.
	links []link

	// identity tells a file from another that took its name behind our back.
	identity identity
	// kept holds on to a file that lost its name, until that is durable.
	kept vfs.File
	// edits are a file's unsynced changes, oldest first.
	edits []edit
	// stale is what the disk holds where a failed sync lost a write, oldest first.
	stale []extent
}

// link is one atomic change to a directory: name goes from before to after.
// Either may be nil. In a rename, after also gives up the name from.
type link struct {
	time          uint64
	name, from    string
	before, after *node
}

func newDir() *node { return &node{children: map[string]*node{}} }

func (n *node) isDir() bool { return n.children != nil }

// place is a name in a directory.
type place struct {
	dir        *node
	name, path string
}

func (p place) child(name string) place {
	return place{dir: p.dir.subdir(p.name), name: name, path: filepath.Join(p.path, name)}
}

// subdir returns the directory with that name, or n itself for no name.
func (n *node) subdir(name string) *node {
	if name == "" {
		return n
	}
	if child := n.children[name]; child == nil || !child.isDir() {
		n.children[name] = newDir()
	}
	return n.children[name]
}

func (d *device) locate(path string) (place, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return place{}, err
	}
	p := place{dir: d.root, path: "/"}
	for name := range strings.SplitSeq(path[1:], "/") {
		p = p.child(name)
	}
	return p, nil
}

// nodeAt returns what the medium has at p, or nil.
func (d *device) nodeAt(p place) (*node, error) {
	id, isDir, err := d.medium.identify(p.path)
	switch known := p.dir.children[p.name]; {
	case errors.Is(err, fs.ErrNotExist):
		delete(p.dir.children, p.name)
		return nil, nil
	case err != nil:
		return nil, err
	case isDir:
		return p.dir.subdir(p.name), nil
	case known == nil || known.isDir() || known.identity != id:
		p.dir.children[p.name] = &node{identity: id}
	}
	return p.dir.children[p.name], nil
}

func (d *device) find(path string) (place, *node, error) {
	p, err := d.locate(path)
	if err != nil {
		return place{}, nil, err
	}
	n, err := d.nodeAt(p)
	return p, n, err
}

// record notes a change that the medium's directory has just undergone.
func (d *device) record(dir *node, l link) {
	l.time = d.tick()
	dir.links = append(dir.links, l)
	delete(dir.children, l.from)
	setName(dir.children, l.name, l.after)
}

func setName(names map[string]*node, name string, n *node) {
	if n == nil {
		delete(names, name)
	} else {
		names[name] = n
	}
}

// displace runs an action that takes the name of n, and keeps n's contents.
func (d *device) displace(n *node, path string, action func() error) error {
	if n == nil || n.isDir() {
		return action()
	}
	kept, err := d.medium.Open(path, vfs.ReadOnly)
	if err != nil {
		return err
	}
	size, err := kept.Size()
	if err == nil {
		err = action()
	}
	if err != nil {
		return errors.Join(err, kept.Close())
	}
	n.kept = kept
	d.freeBytes += size
	return nil
}

// commitLinks forgets how to undo the changes up to a time.
func (n *node) commitLinks(upTo uint64) {
	for len(n.links) > 0 && n.links[0].time <= upTo {
		if gone := n.links[0].before; gone != nil {
			gone.commitLinks(upTo)
			if gone.kept != nil {
				_ = gone.kept.Close() // It was only read.
			}
		}
		n.links[0] = link{}
		n.links = n.links[1:]
	}
}
