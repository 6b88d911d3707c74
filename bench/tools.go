package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

const (
	installTimeout = 15 * time.Minute
	millpondModule = "github.com/millpond-log/millpond"
)

func repositoryRoot(ctx context.Context) (string, error) {
	return output(ctx, exec.Command("go", "list", "-m", "-f", "{{.Dir}}", millpondModule))
}

func toolDir(ctx context.Context, o options, name string) (string, error) {
	if o.tools != "" {
		return filepath.Abs(filepath.Join(o.tools, name))
	}
	root, err := repositoryRoot(ctx)
	return filepath.Join(root, "bench", ".tools", name), err
}

// tool returns a tool's folder. Unless that was last filled from the
// same pins, it first runs the command that fill returns.
func tool(ctx context.Context, o options, name, pins string, fill func(dir, pinsFile string) *exec.Cmd) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, installTimeout)
	defer cancel()
	dir, err := toolDir(ctx, o, name)
	if err != nil {
		return "", err
	}
	pending, done := filepath.Join(dir, "pins.pending"), filepath.Join(dir, "pins")
	if last, err := os.ReadFile(done); err == nil && string(last) == pins {
		return dir, nil
	}
	fmt.Fprintln(os.Stderr, "installing", name)
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := os.WriteFile(pending, []byte(pins), 0o644); err != nil {
		return "", err
	}
	if _, err := output(ctx, fill(dir, pending)); err != nil {
		return "", err
	}
	return dir, os.Rename(pending, done)
}

// output runs a command to its end, and returns what it printed.
func output(ctx context.Context, cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := cluster.StartProcess(cmd)
	if err == nil {
		err = p.Wait(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", filepath.Base(cmd.Path), err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), nil
}
