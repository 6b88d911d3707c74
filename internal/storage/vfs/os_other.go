//go:build !linux

package vfs

func (osFile) Uncache(int64) {}
