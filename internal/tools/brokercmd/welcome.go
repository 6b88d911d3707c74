package brokercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
)

const healthTimeout = 30 * time.Second

// awaitHealth waits until the local cluster is healthy, and fails if a node
// stops first. A cluster that runs but stays unhealthy gets only a warning,
// since the user needs it running to repair it.
func (l *localCommand) awaitHealth(ctx context.Context, stderr io.Writer) error {
	overdue := time.After(healthTimeout)
	for {
		problem := checkHealth(ctx, l.layout.addr(1))
		if problem == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case c := <-l.exited:
			delete(l.running, c.id)
			return errors.New(c.ending())
		case <-overdue:
			fmt.Fprintf(stderr, "warning: the cluster is not healthy after %v: %v\n", healthTimeout, problem)
			return nil
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// checkHealth dials afresh, which skips gRPC's back-off while the node starts.
func checkHealth(ctx context.Context, addr string) error {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	status, err := millpondv1.NewBrokerServiceClient(conn).ClusterStatus(ctx, &millpondv1.ClusterStatusRequest{})
	if err != nil {
		return err
	}
	if !status.GetHealthy() {
		return errors.New(strings.Join(status.GetProblems(), "; "))
	}
	return nil
}

func (l *localCommand) printWelcome(w io.Writer) {
	fmt.Fprintf(w, "Millpond is running, with its data in %s\n\n", l.dir)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  NODE\tADDRESS\tPID\tLOG")
	var addrs []string
	for id := 1; id <= l.layout.Nodes; id++ {
		c := l.running[id]
		addrs = append(addrs, l.layout.addr(id))
		fmt.Fprintf(table, "  %d\t%s\t%d\t%s\n", id, l.layout.addr(id), c.cmd.Process.Pid, c.logPath)
	}
	_ = table.Flush() // A closed stdout is no reason to stop the cluster.

	fmt.Fprintf(w, "\nKafka clients connect with bootstrap.servers=%s\n", strings.Join(l.listeners.kafka.addrs, ","))
	// The last node's, since the commands below kill the first.
	fmt.Fprintf(w, "The web console is at http://%s/ (each node serves it)\n", l.listeners.http.addrs[l.layout.Nodes-1])
	fmt.Fprintf(w, "Metrics are at http://%s/metrics\n", strings.Join(l.listeners.http.addrs, "/metrics http://"))

	client := clientCommand()
	fmt.Fprintf(w, "\nTry this in another terminal:\n\n")
	fmt.Fprintf(w, "  export MILLPOND_BROKERS=%s\n", strings.Join(addrs, ","))
	fmt.Fprintf(w, "  %s topic create greetings\n", client)
	fmt.Fprintf(w, "  echo hello | %s produce greetings\n", client)
	if l.layout.Nodes >= 3 {
		fmt.Fprintf(w, "  kill -9 %d\n", l.running[1].cmd.Process.Pid)
	}
	fmt.Fprintf(w, "  %s consume greetings -e\n", client)
	fmt.Fprintf(w, "\nCtrl-C stops the cluster.\n")
}

// clientCommand says how to run the CLI: from beside this program, or else from a clone.
func clientCommand() string {
	if program, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(program), "client")); err == nil {
			return shellLine(path)
		}
	}
	return "go run ./cmd/client"
}
