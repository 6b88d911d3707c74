package cli

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// watchedOutput keeps the first error of its writes, which cobra drops when it prints help.
type watchedOutput struct {
	io.Writer
	err error
}

func (o *watchedOutput) Write(p []byte) (int, error) {
	n, err := o.Writer.Write(p)
	o.err = cmp.Or(o.err, err)
	return n, err
}

// checkOutputOpen refuses an output that may have been closed when the process started.
//
// The Go runtime opens /dev/null in place of a closed standard stream before any of our code runs,
// so writes succeed. Two traces are left. It opens it for reading and writing, where a shell's
// > /dev/null and Go's os/exec open it only for writing. And it opens it afresh for each stream, where
// daemon(3) and Python's subprocess.DEVNULL share one open file among the streams that they silence.
// DEVNULL for the output alone looks the same as a closed one, and is refused with it.
func (e *env) checkOutputOpen() error {
	flags, null := nullFlags(e.Out)
	if !null || flags&unix.O_ACCMODE != unix.O_RDWR || flags&unix.O_APPEND != 0 {
		return nil
	}
	// A status flag belongs to the open file, so it shows on the streams that share it. This
	// one does nothing to /dev/null, and stays, since other processes may be asking the same.
	flags |= unix.O_APPEND
	_, err := unix.FcntlInt(e.Out.(*os.File).Fd(), unix.F_SETFL, flags)
	if err == nil && slices.ContainsFunc([]any{e.In, e.Err}, func(stream any) bool {
		other, null := nullFlags(stream)
		return null && other == flags
	}) {
		return nil
	}
	return advisedError{
		errors.New("standard output is closed, or is /dev/null opened for reading and writing, which looks the same; nothing was committed"),
		"To discard the records, open /dev/null only for writing, as '> /dev/null' does. To skip them, use 'client group seek'.",
	}
}

// nullFlags returns the status flags of a stream that is /dev/null.
func nullFlags(stream any) (flags int, null bool) {
	f, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	info, err := f.Stat()
	devNull, nullErr := os.Stat(os.DevNull)
	if err != nil || nullErr != nil || !os.SameFile(info, devNull) {
		return 0, false
	}
	flags, err = unix.FcntlInt(f.Fd(), unix.F_GETFL, 0)
	return flags, err == nil
}
