// Package objectstore keeps the objects of a backup or of a remote tier, in a directory or an S3 bucket.
package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
)

// Store is a flat set of objects, safe for concurrent use. A name is printable
// ASCII, in segments that "/" separates; none is empty or starts with a dot.
type Store interface {
	// Put stores the concatenation of parts, replacing any object of that name.
	// It is atomic and durable: after a crash or an error a reader sees the old
	// object or the new one, never a part. It does not use parts once it returns.
	Put(ctx context.Context, name string, parts ...[]byte) error
	// Get returns a whole object. It fails with fs.ErrNotExist for a missing one,
	// and with ErrTooLarge, before spending the memory, beyond maxBytes.
	Get(ctx context.Context, name string, maxBytes int) ([]byte, error)
	// ReadAt fills into from an offset. It fails with fs.ErrNotExist for a missing
	// object, and with io.ErrUnexpectedEOF only for one that is too short.
	ReadAt(ctx context.Context, name string, into []byte, offset int64) error
	// Delete removes an object, durably. Removing a missing one is no error.
	Delete(ctx context.Context, name string) error
	// List yields, in byte order, the full names under prefix (which is empty or
	// ends in "/") that sort after `after`, recursively. An error ends it, and
	// stopping early is cheap. A location that does not exist yet lists nothing;
	// a missing bucket is an error. Unfinished uploads are never listed.
	List(ctx context.Context, prefix, after string) iter.Seq2[string, error]
	// String is the URL, for messages. It holds no secret.
	String() string
	Close()
}

// ErrTooLarge says that an object is larger than its reader allows.
var ErrTooLarge = errors.New("the object is too large")

var (
	errMissing  = permanentError{fs.ErrNotExist}
	errTooShort = permanentf("the object is too short: %w", io.ErrUnexpectedEOF)
)

// Permanent reports whether trying again cannot help: access is denied, the
// location is unusable, or an object is missing, too short or too large.
func Permanent(err error) bool {
	_, is := errors.AsType[permanentError](err)
	return is
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func permanentf(format string, args ...any) error {
	return permanentError{fmt.Errorf(format, args...)}
}

func tooLarge(maxBytes int) error {
	return permanentf("%w: the limit is %d bytes", ErrTooLarge, maxBytes)
}

// failed says what failed and where. It returns nil for nil.
func failed(op, name string, in Store, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q in %s: %w", op, name, in, err)
}

// validName keeps names inside the store, and apart from temporary files.
func validName(name string) bool {
	for segment := range strings.SplitSeq(name, "/") {
		if segment == "" || segment[0] == '.' {
			return false
		}
	}
	return !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' })
}

// admit makes the checks that every call on an object starts with.
func admit(ctx context.Context, name string, offset int64) error {
	switch {
	case !validName(name):
		return permanentf("not a valid object name")
	case offset < 0:
		return permanentf("the offset %d is negative", offset)
	}
	return ctx.Err()
}

// listing makes an iterator of walk, which passes names to emit until that returns false.
func listing(in Store, prefix string, walk func(emit func(string) bool) error) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var err error
		if folder, ok := strings.CutSuffix(prefix, "/"); prefix != "" && (!ok || !validName(folder)) {
			err = permanentf("not a valid prefix")
		} else {
			err = walk(func(name string) bool { return yield(name, nil) })
		}
		if err != nil {
			yield("", failed("list", prefix, in, err))
		}
	}
}
