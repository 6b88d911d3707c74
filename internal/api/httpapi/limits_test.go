package httpapi_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/httpapi"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// stall sends some bytes, and leaves the connection open.
func stall(t *testing.T, address, sent string) net.Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, testkit.Patience)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, _ = io.WriteString(conn, sent) // It may have lost its place already.
	return conn
}

func TestAThousandStalledClientsKeepNobodyOut(t *testing.T) {
	t.Parallel()
	n := embedded.Start(t, broker.Config{}, embedded.HTTP)
	const head = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
	ways := []string{"", head, head + "Content-Length: 100\r\n\r\n", head + "\r\n"}
	var spoken []net.Conn
	for i := range 1000 {
		sent := ways[i%len(ways)]
		// One that says nothing never gets past the listener, which has its own bound on those.
		if conn := stall(t, n.HTTPAddr(), sent); sent != "" {
			spoken = append(spoken, conn)
		}
		if i%100 == 99 {
			// Each is a new connection, and gets one try.
			n.Anonymous().Expect("/healthz", http.StatusOK, "ok")
		}
	}
	n.Anonymous().Expect("/metrics", http.StatusOK, "millpond_build_info")

	var open atomic.Int64
	var readers sync.WaitGroup
	for _, conn := range spoken {
		readers.Go(func() {
			_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
			if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
				open.Add(1)
			}
		})
	}
	readers.Wait()
	if open.Load() > httpapi.MaxConnections {
		t.Errorf("%d stalled connections are still open, want at most %d", open.Load(), httpapi.MaxConnections)
	}
}

// serveMetrics runs the front end alone, with a handler that the test controls.
func serveMetrics(t *testing.T, metrics http.HandlerFunc) (address string) {
	listener, err := net.Listen("tcp", testkit.AnyPort)
	testkit.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- httpapi.Serve(ctx, listener, httpapi.Config{Chain: &chain.Chain{Guard: access.Open()}, Metrics: metrics, ListenerLimit: 40, Logger: slog.Default()})
	}()
	t.Cleanup(func() {
		cancel()
		testkit.Must(t, <-served)
	})
	return listener.Addr().String()
}

func TestUnreadAnswersAreBounded(t *testing.T) {
	t.Parallel()
	filler := make([]byte, httpapi.MaxResponseBytes+1)
	address := serveMetrics(t, func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		_, _ = w.Write(filler[:size])
	})
	const size = 15 << 20 // more than sockets buffer
	var unread []*http.Response
	for range 6 {
		conn := stall(t, address, "GET /metrics?"+strconv.Itoa(size)+" HTTP/1.1\r\nHost: localhost\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testkit.Must(t, err)
		unread = append(unread, response)
	}
	v := embedded.Visit(t, address, nil)
	v.Expect("/metrics?10", http.StatusOK, strings.Repeat("\x00", 10))
	v.Expect("/metrics?"+strconv.Itoa(len(filler)), http.StatusInternalServerError, "over the limit")

	kept := 0
	for _, response := range unread {
		if _, err := io.Copy(io.Discard, response.Body); err == nil {
			kept++
		}
	}
	if want := httpapi.MaxUnsentBytes / size; kept != want {
		t.Errorf("%d answers were kept for clients that did not read, want %d", kept, want)
	}
}

func TestBusyWorkersHoldUpNeitherProbesNorTheirWork(t *testing.T) {
	t.Parallel()
	const workers = 4
	var working atomic.Int64
	release := make(chan struct{})
	address := serveMetrics(t, func(http.ResponseWriter, *http.Request) {
		working.Add(1)
		<-release
	})
	const scrape = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
	var first []net.Conn
	for range workers {
		first = append(first, stall(t, address, scrape))
	}
	testkit.Retry(t, "busy workers", func() error {
		if working.Load() < workers {
			return errors.New("a worker is idle")
		}
		return nil
	})
	for range 100 {
		stall(t, address, scrape)
	}
	embedded.Visit(t, address, nil).Expect("/healthz", http.StatusOK, "ok")
	if got := working.Load(); got != workers {
		t.Errorf("%d scrapes run at once, want %d", got, workers)
	}
	close(release)
	for _, conn := range first {
		if _, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil {
			t.Errorf("a request lost its place while it was worked on: %v", err)
		}
	}
}
