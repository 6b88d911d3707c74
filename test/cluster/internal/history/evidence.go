package history

import (
	"os"
	"path/filepath"
)

// NewEvidenceDir makes a directory in parent for what a failed run leaves, and returns its absolute path.
func NewEvidenceDir(parent, prefix string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err == nil {
		err = os.MkdirAll(parent, 0o750)
	}
	if err != nil {
		return parent, err
	}
	return os.MkdirTemp(parent, prefix)
}
