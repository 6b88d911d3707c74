package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const natsVersion = "v2.15.3"

const natsConfig = `
server_name: %[1]q
listen: %[2]q
jetstream {
	store_dir: %[3]q
	%[4]s
}
cluster {
	name: bench
	listen: %[5]q
	routes: [%[6]s]
}
`

// natsServer builds the server with its own go.mod, as its release is.
func natsServer(ctx context.Context) (string, error) {
	dir, err := tool(ctx, "nats", natsVersion, func(dir, _ string) *exec.Cmd {
		cmd := exec.Command("go", "install", "github.com/nats-io/nats-server/v2@"+natsVersion)
		cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0")
		return cmd
	})
	return filepath.Join(dir, "nats-server"), err
}

func installJetStream(ctx context.Context) (string, error) {
	_, err := natsServer(ctx)
	return natsVersion, err
}

func natsName(id int) string { return fmt.Sprint("n", id) }

func startJetStream(setting string) func(context.Context, options) (*testbed, error) {
	config := func(p *peers, id int) string {
		routes := perServer(func(id int) string { return fmt.Sprintf("%q", "nats://"+p.peerAddr(id)) })
		return fmt.Sprintf(natsConfig, natsName(id), p.clientAddr(id), p.Dir(id), setting, p.peerAddr(id), strings.Join(routes, ", "))
	}
	return func(ctx context.Context, _ options) (*testbed, error) {
		server, err := natsServer(ctx)
		if err != nil {
			return nil, err
		}
		command := func(file string) (*exec.Cmd, error) { return exec.Command(server, "--config", file), nil }
		return startPeers(ctx, config, command, newJetDriver)
	}
}
