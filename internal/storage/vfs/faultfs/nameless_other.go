//go:build !linux

package faultfs

import (
	"errors"
	"os"
)

// namelessFile returns an empty file that can be mapped, and goes when it is closed.
func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "bolt-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
