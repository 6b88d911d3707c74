package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/millpond-log/millpond/test/cluster"
)

// The last release is measured with its own client library, since the client takes a good part
// of the CPU. One program cannot link two versions of a module, so this benchmark is compiled
// once more, against the release's source, and run as a child. For that it must import nothing
// of Millpond's that the release lacks, but in files that the tag "release" leaves out.
const (
	releaseVersion = "0.1.0"
	releaseCommit  = "7e788fbc8bdfad613084f0ae098b9236da6559e7"
)

// buildRelease takes the repository and the commit as its arguments.
const buildRelease = `set -e
git -C "$1" archive --output "$PWD/source.tar" "$2" || { echo "use a full clone, or run 'git fetch --unshallow'" >&2; exit 1; }
mkdir source && tar -xf source.tar -C source && rm source.tar
GOWORK=off go build -C source -buildvcs=false -o ../bin/ ./cmd/broker ./cmd/client`

func installRelease(ctx context.Context, o options) (string, error) {
	root, err := repositoryRoot(ctx)
	if err != nil {
		return "", err
	}
	dir, err := tool(ctx, o, releaseVersion, releaseCommit, func(dir, _ string) *exec.Cmd {
		cmd := exec.Command("sh", "-c", buildRelease, "sh", root, releaseCommit)
		cmd.Dir = dir
		return cmd
	})
	if err != nil {
		return "", err
	}
	return releaseCommit[:7], buildAgainstRelease(ctx, filepath.Join(root, "bench"), dir)
}

// buildAgainstRelease uses a copy of the benchmark's go.mod, so that Kafka's client stays the same.
func buildAgainstRelease(ctx context.Context, benchDir, releaseDir string) error {
	scratch, err := cluster.TempDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(benchDir, name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(scratch, name), text, 0o644); err != nil {
			return err
		}
	}
	mod := filepath.Join(scratch, "go.mod")
	for _, args := range [][]string{
		{"mod", "edit", "-replace", millpondModule + "=" + filepath.Join(releaseDir, "source"), mod},
		{"build", "-modfile", mod, "-mod=mod", "-tags=release", "-buildvcs=false", "-o", filepath.Join(releaseDir, "bin", "bench"), "."},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = benchDir, append(os.Environ(), "GOWORK=off")
		if _, err := output(ctx, cmd); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) takeOnRelease(ctx context.Context, t turn) {
	child, err := runOnRelease(ctx, t, s.options)
	for _, w := range t.workloads {
		var figures []figure
		failure := err
		if err == nil {
			result := child.result(w.name)
			for _, f := range result.Figures {
				figures = append(figures, figure{f.Name, f.Median})
			}
			for _, f := range result.Failures {
				failure = errors.Join(failure, errors.New(f.Reason))
			}
		}
		s.note(ctx, t, w, figures, failure)
	}
}

// runOnRelease returns the child's report of one round.
func runOnRelease(ctx context.Context, t turn, o options) (*report, error) {
	dir, err := toolDir(ctx, o, releaseVersion)
	if err != nil {
		return nil, err
	}
	scratch, err := cluster.TempDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	var names []string
	for _, w := range t.workloads {
		names = append(names, w.name)
	}
	programs, file := filepath.Join(dir, "bin"), filepath.Join(scratch, "report.json")
	cmd := exec.Command(filepath.Join(programs, "bench"),
		"-systems", t.system.releaseOf, "-run", strings.Join(names, ","), "-rounds", "1", "-programs", programs, "-json", file,
		"-duration", o.duration.String(), "-flood", fmt.Sprint(o.floodGB), "-dir", scratch)
	if o.profileDir != "" {
		cmd.Args = append(cmd.Args, "-profile", filepath.Join(o.profileDir, releaseVersion))
	}
	_, exit := output(ctx, cmd) // A workload that fails makes this fail too, and is in the report.
	r, err := loadReport(file)
	if err != nil || r.CutShort {
		return nil, cmp.Or(exit, err, errors.New("the report is cut short"))
	}
	return r, nil
}
