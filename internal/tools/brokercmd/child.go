package brokercmd

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A child is one node of a local cluster.
type child struct {
	id      int
	command []string // What a user would type to run this node.
	logPath string
	cmd     *exec.Cmd
}

// startChild runs a node that stops when lifeline, the read end of a pipe, reports its end.
func startChild(id int, l layout, dir string, flags []string, lifeline *os.File) (*child, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	nodeDir := filepath.Join(dir, fmt.Sprintf("node-%d", id))
	objects, err := filepath.Abs(filepath.Join(dir, "objects"))
	if err != nil {
		return nil, err
	}
	store := url.URL{Scheme: "file", Path: objects}
	c := &child{
		id:      id,
		command: append([]string{program, "serve", "--id", fmt.Sprint(id), "--dir", nodeDir, "--peers", l.peers(), "--object-store", store.String()}, flags...),
		logPath: nodeDir + ".log",
	}
	log, err := os.OpenFile(c.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	c.cmd = exec.Command(program, slices.Concat(c.command[1:], []string{"--" + exitWithStdinFlag})...)
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = lifeline, log, log
	// A setting meant for one node, such as MILLPOND_LISTEN, must not reach them all.
	c.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, envPrefix) && !strings.HasPrefix(v, envPrefix+"LOG_")
	})
	// In a group of its own, a child does not get the terminal's Ctrl-C. And if it
	// is paused when we die, and so cannot watch the pipe, the kernel hangs it up.
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := c.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start node %d: %w", id, err)
	}
	return c, nil
}

// ending describes how the child ended. Call it only after Wait.
func (c *child) ending() string {
	text := fmt.Sprintf("node %d (pid %d) stopped: %v", c.id, c.cmd.Process.Pid, c.cmd.ProcessState)
	if c.cmd.ProcessState.ExitCode() > 0 {
		text += fmt.Sprintf("\n  %s\n  Its log is %s", lastLine(c.logPath), c.logPath)
	}
	return text
}

// lastLine returns the end of a log, where a node that gave up says why, or "" if it is unreadable.
func lastLine(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return ""
	}
	tail := make([]byte, min(info.Size(), 4096))
	n, _ := f.ReadAt(tail, info.Size()-int64(len(tail)))
	text := strings.TrimSpace(string(tail[:n]))
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// shellLine joins words into a line that a shell splits into the same words.
func shellLine(words ...string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=,.:/"
	quoted := make([]string, len(words))
	for i, word := range words {
		if strings.Trim(word, plain) != "" {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}
