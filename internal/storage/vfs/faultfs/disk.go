package faultfs

import (
	"slices"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Disk is a disk in memory, which outlives the processes that use it. It is safe
// for concurrent use. Its paths are its own: it starts with "/" and nothing else.
type Disk struct {
	*device
	memory *memory
}

// NewDisk returns an empty disk. The seed decides what power cuts and failed calls leave.
func NewDisk(seed uint64) *Disk { return newDisk(newMemory(), seed) }

func newDisk(m *memory, seed uint64) *Disk { return &Disk{device: newDevice(m, seed), memory: m} }

// Boot returns the file system of a new process.
func (d *Disk) Boot() *FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &FS{device: d.device, boot: d.cuts, skipRealSync: true}
}

// PowerCut ends every process, and leaves the files in a state that a power loss could.
func (d *Disk) PowerCut() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cut()
	return d.cutErr
}

// Raw returns a view behind the back of every process, which no fault, limit or
// power cut stops. A change through it is durable at once, and so are the earlier
// changes to the same file or directory. Open its files again after a power cut.
func (d *Disk) Raw() vfs.FS { return &FS{device: d.device, raw: true, skipRealSync: true} }

// Clone returns a new disk on which all that a process can read here is durable, as
// a copy of the files would be. It has no processes, no faults and no limit.
func (d *Disk) Clone() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return newDisk(d.memory.clone(), d.random.Uint64())
}

// CrashClone is Clone for a snapshot of the device, which holds what a power cut could leave.
func (d *Disk) CrashClone() (*Disk, error) {
	d.mu.Lock()
	clone := newDisk(d.memory.clone(), d.random.Uint64())
	clone.root, clone.clock = clone.adopt(d.root, map[*node]*node{}), d.clock
	d.mu.Unlock()
	return clone, clone.PowerCut()
}

// adopt copies another disk's node. A node that is reached twice is copied once.
func (d *Disk) adopt(n *node, copies map[*node]*node) *node {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	c := &node{identity: n.identity, edits: slices.Clone(n.edits), stale: slices.Clone(n.stale)}
	copies[n] = c
	if kept, ok := n.kept.(*memoryFile); ok {
		c.kept = kept.copyTo(d.memory)
	}
	if n.isDir() {
		c.children = map[string]*node{}
	}
	for name, child := range n.children {
		c.children[name] = d.adopt(child, copies)
	}
	for _, l := range n.links {
		l.before, l.after = d.adopt(l.before, copies), d.adopt(l.after, copies)
		c.links = append(c.links, l)
	}
	return c
}

// Close cuts the power, and closes the descriptors of the Bolt files that are still open.
func (d *Disk) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cut()
	for file := range d.copies {
		_ = file.Close() // Bolt may have closed it.
	}
	clear(d.copies)
	return d.cutErr
}
