package cluster_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func cli(t *testing.T, brokers string, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(program(t, "./cmd/client"), append([]string{"-b", brokers}, args...)...)
}

// runCLI expects the command to succeed, and returns its standard output.
func runCLI(t *testing.T, brokers, stdin string, args ...string) string {
	t.Helper()
	cmd := cli(t, brokers, args...)
	cmd.Stdin = strings.NewReader(stdin)
	c := spawn(t, cmd)
	c.wantExit(t, 0)
	return c.stdout.String()
}

func awaitHealthyByCLI(t *testing.T, brokers string) {
	t.Helper()
	eventually(t, "cluster status to report health", func() error {
		out, err := cli(t, brokers, "--json", "cluster", "status").Output()
		var status struct{ Healthy bool }
		if err == nil {
			err = json.Unmarshal(out, &status)
		}
		if err == nil && !status.Healthy {
			err = errors.New(string(out))
		}
		return err
	})
}

func numberedLines(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "line %d\n", i)
	}
	return text.String()
}

func TestCLIProducesAndConsumesThroughALeaderKill(t *testing.T) {
	t.Parallel()
	brokers := func(c *cluster.Cluster) string { return strings.Join(c.Addrs(), ",") }
	c := cluster.New(t, cluster.Config{})
	runCLI(t, brokers(c), "", "topic", "create", "lines", "-r", "3")
	tail := spawn(t, cli(t, brokers(c), "consume", "lines", "-n", "20000"))
	cmd := cli(t, brokers(c), "produce", "lines")
	input, err := cmd.StdinPipe()
	testkit.Must(t, err)
	producer := spawn(t, cmd)
	typeIn := func(from, to int) {
		_, err := io.WriteString(input, numberedLines(from, to))
		testkit.Must(t, err)
	}

	typeIn(0, 5000)
	first := runCLI(t, brokers(c), "", "consume", "lines", "-g", "readers", "-n", "3000")
	var described struct{ Partitions []struct{ Leader int } }
	testkit.Must(t, json.Unmarshal([]byte(runCLI(t, brokers(c), "", "--json", "topic", "describe", "lines")), &described))
	typeIn(5000, 10000)
	c.Kill(described.Partitions[0].Leader)
	typeIn(10000, 20000)
	testkit.Must(t, input.Close())
	producer.wantExit(t, 0)

	want := strings.Split(numberedLines(0, 20000), "\n")
	rest := runCLI(t, brokers(c), "", "consume", "lines", "-g", "readers", "-e")
	testkit.WantEqual(t, "the group's two runs", strings.Split(first+rest, "\n"), want...)
	tail.wantExit(t, 0)
	testkit.WantEqual(t, "the consumer that ran throughout", strings.Split(tail.stdout.String(), "\n"), want...)
}
