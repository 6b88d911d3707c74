package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

type machine struct {
	OS       string  `json:"os"`
	Kernel   string  `json:"kernel"`
	Arch     string  `json:"arch"`
	CPU      string  `json:"cpu"`
	Cores    int     `json:"cores"`
	MemoryGB float64 `json:"memory_gb"`
}

func thisMachine() machine {
	var names unix.Utsname
	_ = unix.Uname(&names) // The kernel is then left blank.
	// What follows the numbers can name the host's owner.
	kernel, _, _ := strings.Cut(unix.ByteSliceToString(names.Release[:]), "-")
	cpu, memoryBytes := hardware()
	return machine{runtime.GOOS, kernel, runtime.GOARCH, cpu, runtime.NumCPU(), float64(memoryBytes/1e8) / 10}
}

func (m machine) String() string {
	return fmt.Sprintf("%d cores (%s), %.0f GB, %s %s %s", m.Cores, m.CPU, m.MemoryGB, m.OS, m.Kernel, m.Arch)
}

func clientVersions() map[string]string {
	versions := map[string]string{"go": runtime.Version()}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			for _, name := range []string{"franz-go", "nats.go", "jetstreamext"} {
				if strings.HasSuffix(module.Path, "/"+name) {
					versions[name] = module.Version
				}
			}
		}
	}
	return versions
}
