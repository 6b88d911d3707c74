package certs

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// A pair is two files, which cannot take their names at once. So both are first made
// durable under staged names, which start with stagedPrefix.
// The key goes in first, and from then on the staged certificate is the only one that
// fits it: if the run ends there, the next one puts that in place.
const stagedPrefix = ".new-"

// stagedPair has the paths of a pair's staged files.
type stagedPair struct{ key, cert string }

// install writes the pairs, and returns how many are in place. A full disk stops it before the first.
func (d Directory) install(planned []Issued) (int, error) {
	staged := make([]stagedPair, len(planned))
	defer func() {
		for _, s := range staged {
			_, _ = os.Remove(s.key), os.Remove(s.cert) // Those that were never made or have been renamed are not there.
		}
	}()
	for i, issued := range planned {
		var keyErr, certErr error
		staged[i].key, keyErr = stage(d.Key(issued.Name), issued.pair.Key, 0o600)
		staged[i].cert, certErr = stage(d.Cert(issued.Name), issued.pair.Cert, 0o644)
		if err := errors.Join(keyErr, certErr); err != nil {
			return 0, err
		}
	}
	if err := vfs.OS.SyncDir(string(d)); err != nil {
		return 0, err
	}
	for i, issued := range planned {
		if err := place(staged[i].key, d.Key(issued.Name), issued.Replaced); err != nil {
			return i, err
		}
		cert := staged[i].cert
		staged[i].cert = "" // It must outlive a failure.
		if err := d.placeCert(cert, issued.Name); err != nil {
			return i, fmt.Errorf("%w; its key is in place, so run the command again to finish the pair", err)
		}
	}
	return len(planned), nil
}

// placeCert keeps a power cut from leaving a certificate without its key, or a pair without the CA before it.
func (d Directory) placeCert(staged, name string) error {
	if err := vfs.OS.SyncDir(string(d)); err != nil {
		return err
	}
	if err := place(staged, d.Cert(name), true); err != nil {
		return err
	}
	return vfs.OS.SyncDir(string(d))
}

// finishInterrupted puts in place each staged certificate whose key is there.
func (d Directory) finishInterrupted() error {
	entries, err := vfs.OS.ReadDir(string(d))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry, stagedPrefix) || filepath.Ext(entry) != ".crt" {
			continue
		}
		staged := filepath.Join(string(d), entry)
		if name, found := d.keyOf(staged, entries); found {
			if err := d.placeCert(staged, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// keyOf returns the name of the pair whose key fits a certificate. A file that cannot be read fits nothing.
func (d Directory) keyOf(certPath string, entries []string) (name string, found bool) {
	cert, _ := readFile("a certificate", certPath)
	for _, entry := range entries {
		name, isKey := strings.CutSuffix(entry, ".key")
		if !isKey || strings.HasPrefix(entry, stagedPrefix) {
			continue
		}
		key, _ := readFile("a key", d.Key(name))
		if _, err := tls.X509KeyPair([]byte(cert), []byte(key)); err == nil {
			return name, true
		}
	}
	return "", false
}

// stage returns the path of what it made, even with an error.
func stage(path string, data []byte, mode fs.FileMode) (string, error) {
	file, err := os.CreateTemp(filepath.Dir(path), stagedPrefix+"*"+filepath.Ext(path))
	if err != nil {
		return "", fmt.Errorf("write %q: %w", path, err)
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return file.Name(), fmt.Errorf("write %q: %w", path, err)
	}
	return file.Name(), nil
}

// place gives a staged file its name. Unless replace is set, it fails if something has appeared there.
func place(staged, path string, replace bool) error {
	move := os.Link
	if replace {
		move = os.Rename
	}
	if err := move(staged, path); err != nil {
		return fmt.Errorf("write %q: %w", path, err)
	}
	return nil
}
