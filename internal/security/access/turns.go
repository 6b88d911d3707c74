package access

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// hashWait bounds a login's wait for its turn at hashing.
	hashWait = 5 * time.Second
	// Each login that waits holds a goroutine and a call, for someone who may be anyone.
	maxWaiting       = 4096
	maxWaitingOfHost = 128
)

// turns shares the cores that may hash passwords. A host's logins go one at
// a time, so a host that sends many delays another by no more than one hash.
type turns struct {
	cores *semaphore.Weighted

	mu      sync.Mutex
	waiting int
	hosts   map[netip.Prefix]*hostLine
}

type hostLine struct {
	front   *semaphore.Weighted
	waiting int
}

func newTurns(cores int) *turns {
	return &turns{cores: semaphore.NewWeighted(int64(cores)), hosts: map[netip.Prefix]*hostLine{}}
}

// take runs hash in the turn of the client at an address. It reports false if none came.
func (t *turns) take(ctx context.Context, address string, hash func()) bool {
	host := hostOf(address)
	line := t.join(host)
	if line == nil {
		return false
	}
	defer t.leave(host, line)
	ctx, cancel := context.WithTimeout(ctx, hashWait)
	defer cancel()
	if line.front.Acquire(ctx, 1) != nil {
		return false
	}
	defer line.front.Release(1)
	if t.cores.Acquire(ctx, 1) != nil {
		return false
	}
	defer t.cores.Release(1)
	hash()
	return true
}

func (t *turns) join(host netip.Prefix) *hostLine {
	t.mu.Lock()
	defer t.mu.Unlock()
	line := t.hosts[host]
	if line == nil {
		line = &hostLine{front: semaphore.NewWeighted(1)}
	}
	if t.waiting == maxWaiting || line.waiting == maxWaitingOfHost {
		return nil
	}
	t.hosts[host] = line
	t.waiting++
	line.waiting++
	return line
}

func (t *turns) leave(host netip.Prefix, line *hostLine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waiting--
	line.waiting--
	if line.waiting == 0 {
		delete(t.hosts, host)
	}
}

// hostOf takes an IPv6 /64 for one host, which can pick any address in it. Addresses that do not parse share a line.
func hostOf(address string) netip.Prefix {
	parsed, _ := netip.ParseAddrPort(address)
	ip := parsed.Addr().Unmap()
	host, _ := ip.Prefix(min(ip.BitLen(), 64))
	return host
}
