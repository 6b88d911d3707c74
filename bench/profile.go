package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

// A profiler writes Go profiles of Millpond's brokers and of this process, as
// SYSTEM.WORKLOAD.PHASE.PROCESS.KIND.pprof. A later round replaces them.
// Allocations count from a process's start: give the allocs-before file to
// pprof's -base. The zero value does nothing.
type profiler struct {
	dir   string
	ports *cluster.Ports
	tls   *tls.Config // Set if the brokers are secured.
	name  string      // Empty while warming up.
}

func newProfiler(dir string) (p profiler, err error) {
	if dir == "" {
		return p, nil
	}
	p.dir = dir
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return p, err
	}
	p.ports, err = cluster.ReservePorts(replicas)
	return p, err
}

func (p *profiler) brokerFlags(id int) []string {
	if p.ports == nil {
		return nil
	}
	return []string{"--pprof-listen", p.ports.Addr(id - 1)}
}

func (p *profiler) close() {
	if p.ports != nil {
		p.ports.Release()
	}
}

func (p *profiler) during(phase string, work func() error) error {
	if p.ports == nil || p.name == "" {
		return work()
	}
	if err := p.saveAllocations(phase, "allocs-before"); err != nil {
		return err
	}
	var requests []halfCloser
	for id := 1; id <= replicas; id++ {
		conn, err := p.request(id, "profile?seconds=3600")
		if err != nil {
			return err
		}
		defer conn.Close()
		requests = append(requests, conn)
	}
	var own bytes.Buffer
	if err := pprof.StartCPUProfile(&own); err != nil {
		return err
	}
	err := work()
	pprof.StopCPUProfile()
	for i, conn := range requests {
		// A broker ends its profile, and sends it, when the caller closes its half of the connection.
		err = errors.Join(err, conn.CloseWrite(), p.saveAnswer(conn, phase, i+1, "cpu"))
	}
	return errors.Join(err, p.save(phase, "load", "cpu", own.Bytes()), p.saveAllocations(phase, "allocs"))
}

func (p *profiler) saveAllocations(phase, kind string) error {
	for id := 1; id <= replicas; id++ {
		conn, err := p.request(id, "allocs?gc=1") // The profile is as of the last collection.
		if err != nil {
			return err
		}
		if err := errors.Join(p.saveAnswer(conn, phase, id, kind), conn.Close()); err != nil {
			return err
		}
	}
	runtime.GC()
	var own bytes.Buffer
	if err := pprof.Lookup("allocs").WriteTo(&own, 0); err != nil {
		return err
	}
	return p.save(phase, "load", kind, own.Bytes())
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

func (p *profiler) request(id int, profile string) (halfCloser, error) {
	conn, err := net.DialTimeout("tcp", p.ports.Addr(id-1), patience)
	if err != nil {
		return nil, err
	}
	if p.tls != nil {
		config := p.tls.Clone()
		config.ServerName, _, _ = net.SplitHostPort(p.ports.Addr(id - 1)) // It was just dialled.
		conn = tls.Client(conn, config)
	}
	if _, err := fmt.Fprintf(conn, "GET /debug/pprof/%s HTTP/1.0\r\n\r\n", profile); err != nil {
		conn.Close()
		return nil, err
	}
	return conn.(halfCloser), nil
}

func (p *profiler) saveAnswer(conn net.Conn, phase string, id int, kind string) error {
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return fmt.Errorf("profile broker %d: %w", id, err)
	}
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	if err != nil {
		return fmt.Errorf("profile broker %d: %w", id, err)
	}
	if answer.StatusCode != http.StatusOK {
		return fmt.Errorf("profile broker %d: %s: %s", id, answer.Status, body)
	}
	return p.save(phase, fmt.Sprint("broker", id), kind, body)
}

func (p *profiler) save(phase, process, kind string, profile []byte) error {
	return os.WriteFile(filepath.Join(p.dir, fmt.Sprintf("%s.%s.%s.%s.pprof", p.name, phase, process, kind)), profile, 0o644)
}
