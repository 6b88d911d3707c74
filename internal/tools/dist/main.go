// Dist builds the release archives and their checksums. It runs in the root of the
// repository. The same source and the same version of Go give the same bytes.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

const (
	allPlatforms  = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64"
	versionSymbol = "github.com/millpond-log/millpond/internal/version.release"
)

var (
	versionPattern  = regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?$`)
	platformPattern = regexp.MustCompile(`^(linux|darwin)/(amd64|arm64)$`)

	programs = []string{"broker", "client"}
	// sources go into every archive as they are. The documents link to the protos.
	sources = []string{"README.md", "CHANGELOG.md", "docs/*.md", "docs/*.png", "docs/performance/*", "proto/millpond/*/*.proto", "proto/millpond/*/*/*.proto",
		"deploy/*.conf", "deploy/*.service", "deploy/alerts.yml"}
	// completions has the file name that each shell looks for.
	completions = map[string]string{"bash": "%s", "zsh": "_%s", "fish": "%s.fish"}
)

func main() {
	version := flag.String("version", "", "the release, such as 1.2.3")
	platforms := flag.String("platforms", allPlatforms, "what to build for")
	out := flag.String("out", "dist", "the directory for the archives")
	flag.Parse()
	if err := run(*version, strings.Fields(*platforms), *out); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run(version string, platforms []string, out string) error {
	if !versionPattern.MatchString(version) {
		return fmt.Errorf("the version is %q; give one such as 1.2.3 or 1.2.3-rc.1", version)
	}
	for _, platform := range platforms {
		if !platformPattern.MatchString(platform) {
			return fmt.Errorf("unknown platform %q; choose from %s", platform, allPlatforms)
		}
	}
	scratch, err := os.MkdirTemp("", "millpond-dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	host := runtime.GOOS + "/" + runtime.GOARCH
	if err := build(version, host, filepath.Join(scratch, host)); err != nil {
		return err
	}
	common, err := commonFiles(filepath.Join(scratch, host))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, platform := range platforms {
		bin := filepath.Join(scratch, platform)
		if platform != host {
			if err := build(version, platform, bin); err != nil {
				return err
			}
		}
		name := "millpond-" + version + "-" + strings.ReplaceAll(platform, "/", "-")
		packed, err := pack(name, bin, common)
		if err != nil {
			return err
		}
		path := filepath.Join(out, name+".tar.gz")
		if err := os.WriteFile(path, packed, 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(packed), filepath.Base(path))
		fmt.Println(path)
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}

// build sets everything that shapes the programs, so that the user's settings do not.
// The compiler's flags are those of .ci/run, whose build cache then serves here too.
func build(version, platform, bin string) error {
	goos, goarch, _ := strings.Cut(platform, "/")
	cmd := exec.Command("go", "build", "-trimpath", "-gcflags=all=-dwarf=false",
		"-ldflags=-s -w -X "+versionSymbol+"="+version, "-o", bin+"/", "./cmd/...")
	cmd.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+goarch, "GOAMD64=v1", "GOARM64=v8.0",
		"CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-buildvcs=false")
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("build for %s: %w", platform, err)
	}
	return nil
}

// commonFiles returns, by path, what is the same for every platform. It runs the programs in bin.
func commonFiles(bin string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for _, pattern := range sources {
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			if files[path], err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
	}
	for _, program := range programs {
		for shell, name := range completions {
			script, err := exec.Command(filepath.Join(bin, program), "completion", shell).Output()
			if err != nil {
				return nil, fmt.Errorf("%s completion %s: %w", program, shell, err)
			}
			files["completions/"+shell+"/"+fmt.Sprintf(name, program)] = script
		}
	}
	return files, nil
}

// stamp is the time of every file in an archive. GNU tar warns of the Unix epoch itself.
var stamp = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// pack returns a .tar.gz of one directory, which holds the programs in bin and the common
// files. Nothing in it depends on the machine, the user or the time.
func pack(directory, bin string, common map[string][]byte) ([]byte, error) {
	files := maps.Clone(common)
	for _, program := range programs {
		data, err := os.ReadFile(filepath.Join(bin, program))
		if err != nil {
			return nil, err
		}
		files["bin/"+program] = data
	}

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: directory + "/" + name, Size: int64(len(files[name])), Mode: 0o644, ModTime: stamp}
		if path.Dir(name) == "bin" {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
