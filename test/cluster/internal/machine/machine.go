// Package machine carries the state of a simulated machine from the harness to
// the broker that runs on it.
//
// The harness appends each new state to a file, and the broker looks at the
// file before every disk call and clock reading. So a change needs no reply: it
// is in force once it is written, even for a broker that is paused.
package machine

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"
)

// PathVariable is the environment variable that names the file.
const PathVariable = "SIMULATED_MACHINE"

// State is a machine's condition.
type State struct {
	// These are read once, at start.
	Seed                uint64
	ReserveBytes        int64
	ScrubBytesPerSecond int
	StorePace           time.Duration

	SyncTime  time.Duration
	ClockSkew time.Duration
	// FreeBytes is the room on the disk whenever Resizes changes, and at start.
	FreeBytes int64
	Resizes   int
	// A call fails if its path contains one of these.
	FailWrites, FailSyncs []string
	PowerOff              bool
}

// Publish makes state the newest in the file at path.
func Publish(path string, state State) error {
	line, err := json.Marshal(state)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Close())
}

// A Follower reads what is published. It is not safe for concurrent use.
type Follower struct {
	file   *os.File
	buffer [4096]byte
	unread []byte
	state  State
}

// Follow opens the file at path, for as long as the process lives.
func Follow(path string) (*Follower, error) {
	file, err := os.Open(path)
	return &Follower{file: file}, err
}

// Latest returns the newest state that has been written in full.
func (f *Follower) Latest() (State, error) {
	for {
		n, err := f.file.Read(f.buffer[:])
		f.unread = append(f.unread, f.buffer[:n]...)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return State{}, err
		}
	}
	for {
		line, rest, whole := bytes.Cut(f.unread, []byte{'\n'})
		if !whole {
			return f.state, nil
		}
		f.unread, f.state = rest, State{}
		if err := json.Unmarshal(line, &f.state); err != nil {
			return State{}, err
		}
	}
}
