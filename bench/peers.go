package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/millpond-log/millpond/test/cluster"
)

const logTailBytes = 3000

// peers is the servers of Kafka or JetStream. Each has a port for clients and one for the others.
type peers struct {
	dir       string
	ports     *cluster.Ports
	processes []*cluster.Process
	killed    [replicas]bool
}

// startPeers runs command for each server, on a file with its config, and then connect.
func startPeers(ctx context.Context,
	config func(p *peers, id int) string,
	command func(configFile string) (*exec.Cmd, error),
	connect func(context.Context, *peers) (driver, error),
) (_ *testbed, err error) {
	p := new(peers)
	if p.dir, err = cluster.TempDir(); err != nil {
		return nil, err
	}
	if p.ports, err = cluster.ReservePorts(2 * replicas); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("start the cluster: %w\n%s", err, p.LogTails()), p.Close())
		}
	}()
	var commands []*exec.Cmd
	for id := 1; id <= replicas; id++ {
		file := p.Dir(id) + ".conf"
		if err := os.WriteFile(file, []byte(config(p, id)), 0o600); err != nil {
			return nil, err
		}
		cmd, err := command(file)
		if err != nil {
			return nil, err
		}
		commands = append(commands, cmd)
	}
	for i, cmd := range commands {
		if err := p.start(i+1, cmd); err != nil {
			return nil, err
		}
	}
	d, err := connect(ctx, p)
	return &testbed{servers: p, driver: d}, err
}

func (p *peers) start(id int, cmd *exec.Cmd) error {
	log, err := os.Create(p.Dir(id) + ".log")
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	process, err := cluster.StartProcess(cmd)
	if err == nil {
		p.processes = append(p.processes, process)
	}
	return err
}

func (p *peers) clientAddr(id int) string { return p.ports.Addr(id - 1) }
func (p *peers) peerAddr(id int) string   { return p.ports.Addr(replicas + id - 1) }
func (p *peers) Pid(id int) int           { return p.processes[id-1].Pid() }
func (p *peers) Dir(id int) string        { return filepath.Join(p.dir, fmt.Sprint("server-", id)) }

// perServer returns what text makes of each server's id.
func perServer(text func(id int) string) (all []string) {
	for id := 1; id <= replicas; id++ {
		all = append(all, text(id))
	}
	return all
}

// Running lists the servers that should be, so that measuring one that has crashed fails.
func (p *peers) Running() (ids []int) {
	for i := range p.processes {
		if !p.killed[i] {
			ids = append(ids, i+1)
		}
	}
	return ids
}

func (p *peers) Kill(ids ...int) {
	for _, id := range ids {
		p.killed[id-1] = true
		p.processes[id-1].Kill()
	}
}

func (p *peers) pause() {
	for _, process := range p.processes {
		process.Pause()
	}
}

func (p *peers) resume() {
	for _, process := range p.processes {
		process.Resume()
	}
}

func (p *peers) LogTails() string {
	return strings.Join(perServer(func(id int) string {
		log, _ := os.ReadFile(p.Dir(id) + ".log") // One that never started has none.
		return fmt.Sprintf("--- server %d\n%s\n", id, log[max(len(log)-logTailBytes, 0):])
	}), "")
}

func (p *peers) Close() error {
	p.Kill(p.Running()...)
	p.ports.Release()
	return os.RemoveAll(p.dir)
}
