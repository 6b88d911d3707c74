package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// readLines returns the lines of the files, each with its line ending.
func readLines(files []string) (lines [][]byte, err error) {
	if len(files) == 0 {
		if files, err = goAPIFiles(); err != nil {
			return nil, fmt.Errorf("%w; name a text file to use instead", err)
		}
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		lines = slices.AppendSeq(lines, bytes.Lines(text))
	}
	if len(lines) == 0 {
		return nil, errors.New("the input is empty; name a file with some lines")
	}
	return lines, nil
}

// goAPIFiles lists the files that record the standard library's API, a line for each name.
func goAPIFiles() ([]string, error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("find the Go installation: %w", err)
	}
	dir := filepath.Join(strings.TrimSpace(string(root)), "api")
	files, _ := filepath.Glob(filepath.Join(dir, "*.txt"))
	if len(files) == 0 {
		// A toolchain that the go command downloaded has no api directory, but it has source.
		dir = filepath.Join(filepath.Dir(dir), "src", "runtime")
		files, _ = filepath.Glob(filepath.Join(dir, "*.go"))
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no text", dir)
	}
	fmt.Printf("The input is %d files in %s.\n", len(files), dir)
	return files, nil
}
