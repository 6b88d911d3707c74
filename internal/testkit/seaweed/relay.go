package seaweed

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/wait"
)

// Relay stands between a client and a Server, as a Proxy does, but it leaves the answers to the kernel. So it can carry
// gigabytes without taking the CPU from what is tested. It is safe for concurrent use.
type Relay struct {
	listener   net.Listener
	serverAddr string
	tasks      *wait.Tasks
	admit      atomic.Pointer[func(*http.Request) bool]
}

// Relay starts a relay that passes every request on. It must be closed.
func (s *Server) Relay() (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, serverAddr: s.addr, tasks: wait.NewTasks()}
	r.tasks.Go(func(context.Context) {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.tasks.Go(func(ctx context.Context) { r.serve(ctx, client) })
		}
	})
	return r, nil
}

// URL names a prefix in Bucket, through this relay.
func (r *Relay) URL(prefix string) string { return storeURL(prefix, r.listener.Addr().String()) }

// Admit has admit consulted, concurrently, before each request. It may block to delay one. If it
// returns false, the client's connection is closed. Nil admits all.
func (r *Relay) Admit(admit func(*http.Request) bool) { r.admit.Store(&admit) }

// Close ends all connections.
func (r *Relay) Close() {
	r.listener.Close()
	r.tasks.Close()
}

func (r *Relay) serve(ctx context.Context, client net.Conn) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := net.DialTimeout("tcp", r.serverAddr, patience)
	if err != nil {
		return
	}
	var answers sync.WaitGroup
	defer answers.Wait()
	defer client.Close()
	defer server.Close()
	answers.Go(func() {
		_, _ = io.Copy(client, server) // The client sees any failure as a closed connection.
		client.Close()
	})
	for requests := bufio.NewReader(client); ; {
		request, err := http.ReadRequest(requests)
		if err != nil {
			return
		}
		if admit := r.admit.Load(); admit != nil && *admit != nil && !(*admit)(request) {
			return
		}
		if request.Write(server) != nil {
			return
		}
	}
}
