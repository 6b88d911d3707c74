package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
)

const standardInput = "-"

// source is a file that produce reads.
type source struct {
	path      string
	sizeBytes int64 // -1 for a pipe or a terminal
}

// findSources checks every file first, so that a mistyped name sends nothing.
func findSources(paths []string, stdin io.Reader) ([]source, error) {
	if len(paths) == 0 {
		paths = []string{standardInput}
	}
	var sources []source
	for _, path := range paths {
		s := source{path: path, sizeBytes: -1}
		if err := s.inspect(stdin); err != nil {
			return nil, err
		}
		sources = append(sources, s)
	}
	return sources, nil
}

func (s *source) inspect(stdin io.Reader) error {
	if s.path == standardInput {
		s.sizeBytes = unreadBytes(stdin)
		return nil
	}
	info, err := os.Stat(s.path)
	switch {
	case err != nil:
		return s.unreadable(err)
	case info.IsDir():
		return fmt.Errorf("%v is a directory; name the files in it", s)
	case !info.Mode().IsRegular():
		return nil // closing a named pipe would cut off its writer
	}
	s.sizeBytes = info.Size()
	f, err := s.open(nil)
	if err != nil {
		return err
	}
	return f.Close()
}

// unreadBytes is -1 unless standard input is redirected from a regular file.
func unreadBytes(stdin io.Reader) int64 {
	file, ok := stdin.(*os.File)
	if !ok {
		return -1
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return -1
	}
	offset, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return -1
	}
	return max(info.Size()-offset, 0)
}

// isPipe reports whether the source ends when its writer does, finished or not.
func (s source) isPipe() bool { return s.sizeBytes < 0 }

func (s source) open(stdin io.Reader) (io.ReadCloser, error) {
	if s.path == standardInput {
		return io.NopCloser(stdin), nil
	}
	f, err := os.Open(s.path)
	if err != nil {
		return nil, s.unreadable(err)
	}
	return f, nil
}

func (s source) unreadable(err error) error {
	return fmt.Errorf("cannot read %v: %w", s, errors.Unwrap(err))
}

func (s source) String() string {
	if s.path == standardInput {
		return "standard input"
	}
	return strconv.Quote(s.path)
}
