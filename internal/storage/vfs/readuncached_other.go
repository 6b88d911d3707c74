//go:build !linux

package vfs

func (f osFile) ReadUncached(b []byte, offset int64) (int, error) { return f.ReadAt(b, offset) }
