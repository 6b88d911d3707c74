package cluster

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/invariants"
)

const (
	tailLines = 40
	tailBytes = 64 << 10
)

// LogTails returns the end of each broker's log. Lines that begin with "---"
// show what was done to the broker, and when.
func (c *Cluster) LogTails() string {
	var text strings.Builder
	for _, b := range c.brokers {
		if b.currentRole() == spare {
			continue
		}
		tail, err := readTail(b.logPath)
		if err != nil {
			tail = err.Error()
		}
		fmt.Fprintf(&text, "=== broker %d\n%s\n", b.id, tail)
	}
	return text.String()
}

// SaveLogs copies each broker's whole log into dir, which must exist.
func (c *Cluster) SaveLogs(dir string) error {
	for _, b := range c.brokers {
		if b.currentRole() == spare {
			continue
		}
		data, err := os.ReadFile(b.logPath)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(b.logPath)), data, 0o640); err != nil {
			return err
		}
	}
	return nil
}

// readTail returns a log's last lines, or the first lines of a panic, which say more than its last.
func readTail(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.NewSectionReader(f, max(0, info.Size()-tailBytes), tailBytes))
	if err != nil {
		return "", err
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	end := len(lines)
	for i, line := range lines {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			end = min(end, i+tailLines*3/4)
		}
	}
	return strings.Join(lines[max(0, end-tailLines):end], "\n"), nil
}

// violation returns the first violated invariant in the log, which outlasts restarts. An exit code would
// not do: the broker may be killed while it panics, and net/http recovers the panics of its handlers.
func (b *broker) violation() error {
	log, _ := os.ReadFile(b.logPath) // One that never started has none.
	_, rest, found := bytes.Cut(log, []byte(invariants.Prefix))
	if !found {
		return nil
	}
	message, _, _ := bytes.Cut(rest, []byte("\n"))
	return fmt.Errorf("broker %d: %s%.500s", b.id, invariants.Prefix, message)
}

// note records a fault in the logs of the brokers that it touches.
func (c *Cluster) note(event string, ids ...int) {
	for _, id := range ids {
		if id != Clients {
			c.broker(id).note(event)
		}
	}
}

func (b *broker) note(event string) {
	log, err := b.openLog()
	if err != nil {
		return // The fault matters more than its note.
	}
	defer log.Close()
	fmt.Fprintf(log, "---  %s %s\n", time.Now().Format("2006-01-02T15:04:05.000Z07:00"), event)
}

func (b *broker) openLog() (*os.File, error) {
	return os.OpenFile(b.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
}
