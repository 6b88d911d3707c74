package faultfs

import (
	"bytes"
	"errors"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// extent is bytes at a place in a file.
type extent struct {
	offset int64
	data   []byte
}

func (e extent) end() int64 { return e.offset + int64(len(e.data)) }

// edit is an unsynced write, or a truncation to offset, with the means to undo it.
type edit struct {
	extent
	time       uint64
	truncation bool
	// lost says that a failed sync gave up on this write.
	lost    bool
	oldSize int64
	// oldData is what the file held from offset on, as far as the edit reached.
	oldData []byte
}

type file struct {
	fs   *FS
	path string
	node *node
	real vfs.File
	// writeUnit is what a failed write writes whole or not at all.
	writeUnit int
}

func (h *file) Close() error { return h.real.Close() }

func (h *file) Uncache(size int64) { h.real.Uncache(size) }

func (h *file) Size() (int64, error) {
	return ask(h.fs, OpStat, h.path, func(string) (int64, error) { return h.real.Size() })
}

func (h *file) ReadUncached(b []byte, offset int64) (int, error) { return h.ReadAt(b, offset) }

func (h *file) ReadAt(b []byte, offset int64) (int, error) {
	if err := h.fs.admit(OpRead, h.path); err != nil {
		return 0, err
	}
	n, err := h.real.ReadAt(b, offset)
	// The read may have seen the file while a cut rewrote it.
	if ended := h.fs.powered(OpRead, h.path, func() error { return nil }); ended != nil {
		return 0, ended
	}
	return n, err
}

func (h *file) WriteAt(buffers [][]byte, offset int64) error {
	fault := h.fs.admit(OpWrite, h.path)
	data := bytes.Join(buffers, nil)
	return h.fs.powered(OpWrite, h.path, func() error {
		size, err := h.real.Size()
		if err != nil {
			return err
		}
		if fault != nil {
			data = data[:h.fs.random.IntN(len(data)/h.writeUnit+1)*h.writeUnit]
		}
		if room := max(size+h.fs.room()-offset, 0); int64(len(data)) > room {
			data, fault = data[:room], pathError(OpWrite, h.path, syscall.ENOSPC)
		}
		if len(data) == 0 {
			return fault
		}
		return errors.Join(fault, h.perform(edit{extent: extent{offset: offset, data: data}, oldSize: size}))
	})
}

func (h *file) WriteUncached(buffers [][]byte, offset int64) error { return h.WriteAt(buffers, offset) }

func (h *file) Truncate(size int64) error {
	return h.fs.do(OpTruncate, h.path, func() error { return h.truncate(size) })
}

func (h *file) truncate(size int64) error {
	oldSize, err := h.real.Size()
	if err != nil {
		return err
	}
	if size-oldSize > h.fs.room() {
		return pathError(OpTruncate, h.path, syscall.ENOSPC)
	}
	return h.perform(edit{extent: extent{offset: size}, truncation: true, oldSize: oldSize})
}

func (h *file) perform(e edit) error {
	reach, newSize := min(e.end(), e.oldSize), max(e.end(), e.oldSize)
	if e.truncation {
		reach, newSize = e.oldSize, e.offset
	}
	e.oldData = make([]byte, max(reach-e.offset, 0))
	if _, err := h.real.ReadAt(e.oldData, e.offset); err != nil {
		return err
	}
	if err := e.redo(h.real); err != nil {
		return err
	}
	e.time = h.fs.tick()
	h.node.edits = append(h.node.edits, e)
	h.fs.freeBytes -= newSize - e.oldSize
	if h.fs.raw {
		h.node.commitEdits(e.time)
	}
	return nil
}

func (e edit) redo(file vfs.File) error {
	if e.truncation {
		return file.Truncate(e.offset)
	}
	return file.WriteAt([][]byte{e.data}, e.offset)
}

func (e edit) undo(file vfs.File) error {
	return errors.Join(file.Truncate(e.oldSize), file.WriteAt([][]byte{e.oldData}, e.offset))
}

func (h *file) Sync() error {
	err := h.fs.sync(OpSync, h.path, h.real.Sync, func(upTo uint64) error {
		h.node.commitEdits(upTo)
		return nil
	})
	if err == nil {
		return nil
	}
	h.fs.mu.Lock()
	defer h.fs.mu.Unlock()
	if h.fs.ended() != nil {
		return err
	}
	for i := range h.node.edits {
		if e := &h.node.edits[i]; !e.truncation && h.fs.random.IntN(2) == 0 {
			e.lost = true
		}
	}
	return err
}

// commitEdits forgets how to undo the edits up to a time, but for those that
// a failed sync lost.
func (n *node) commitEdits(upTo uint64) {
	for len(n.edits) > 0 && n.edits[0].time <= upTo {
		e := n.edits[0]
		n.edits[0] = edit{}
		n.edits = n.edits[1:]
		switch {
		case e.lost:
			onDisk := make([]byte, len(e.data))
			copy(onDisk, e.oldData)
			n.stale = append(n.stale, extent{offset: e.offset, data: onDisk})
		case e.truncation:
			n.stale = without(n.stale, e.offset, max(e.offset, e.oldSize))
		default:
			n.stale = without(n.stale, e.offset, e.end())
		}
	}
}

// without cuts the range from..to out of extents.
func without(extents []extent, from, to int64) []extent {
	var rest []extent
	for _, e := range extents {
		if e.offset < from {
			rest = append(rest, extent{offset: e.offset, data: e.data[:min(from, e.end())-e.offset]})
		}
		if start := max(to, e.offset); start < e.end() {
			rest = append(rest, extent{offset: start, data: e.data[start-e.offset:]})
		}
	}
	return rest
}
