//go:build interop

package seaweed

import (
	"bytes"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// A Fault is what a Proxy does to one request.
type Fault string

// The faults. Those of an upload leave a request without a body alone.
const (
	// None passes the request on.
	None Fault = ""
	// ServerError answers 500 without asking the server.
	ServerError Fault = "server error"
	// CutUpload sends the server half of the body, and then closes both connections.
	CutUpload Fault = "cut upload"
	// CorruptUpload flips one bit of the body.
	CorruptUpload Fault = "corrupt upload"
	// LoseAnswer lets the server finish, and closes the connection in place of its answer.
	LoseAnswer Fault = "lose answer"
	// CutDownload closes the connection halfway through the body of the answer.
	CutDownload Fault = "cut download"
)

// Proxy stands between a client and a Server. It is safe for concurrent use.
type Proxy struct {
	addr, serverAddr string
	transport        http.Transport

	choose                 atomic.Pointer[func(*http.Request) Fault]
	maxKeys, pages, faults atomic.Int64
}

// Proxy starts a proxy that has no faults yet, and stops it when the test ends.
func (s *Server) Proxy(t testing.TB) *Proxy {
	p := &Proxy{serverAddr: s.addr, transport: http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 32}}
	front := httptest.NewServer(http.HandlerFunc(p.serve))
	p.addr = front.Listener.Addr().String()
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
		p.transport.CloseIdleConnections()
	})
	return p
}

// URL names a prefix in Bucket, through this proxy.
func (p *Proxy) URL(prefix string) string { return storeURL(prefix, p.addr) }

// FailWhen has choose consulted, concurrently, before each request. It may block to hold one back. Nil ends the faults.
func (p *Proxy) FailWhen(choose func(*http.Request) Fault) { p.choose.Store(&choose) }

// LimitPages has the server list at most maxKeys names at a time. Zero lifts the limit.
func (p *Proxy) LimitPages(maxKeys int) { p.maxKeys.Store(int64(maxKeys)) }

// Pages counts the requests for a page of a listing.
func (p *Proxy) Pages() int { return int(p.pages.Load()) }

// Faults counts the requests that were given a fault.
func (p *Proxy) Faults() int { return int(p.faults.Load()) }

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	abortOn(err)
	fault := p.faultOf(r)
	if fault == ServerError {
		http.Error(w, "<Error><Code>InternalError</Code><Message>injected by the proxy</Message></Error>", http.StatusInternalServerError)
		return
	}
	if fault == CorruptUpload {
		body[len(body)/2] ^= 1
	}
	request := p.outgoing(r, body)
	if fault == CutUpload {
		abortOn(p.sendHalf(request, len(body)))
		panic(http.ErrAbortHandler)
	}
	response, err := p.transport.RoundTrip(request)
	abortOn(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	abortOn(err)
	if fault == LoseAnswer {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	if fault == CutDownload {
		_, _ = w.Write(answer[:len(answer)/2])
		abortOn(http.NewResponseController(w).Flush())
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(answer) // The client may have gone.
}

func (p *Proxy) faultOf(r *http.Request) Fault {
	choose := p.choose.Load()
	if choose == nil || *choose == nil {
		return None
	}
	fault := (*choose)(r)
	if fault == None || r.ContentLength == 0 && (fault == CutUpload || fault == CorruptUpload) {
		return None
	}
	p.faults.Add(1)
	return fault
}

// outgoing keeps the Host header, which the client has signed.
func (p *Proxy) outgoing(r *http.Request, body []byte) *http.Request {
	out := r.Clone(r.Context())
	out.RequestURI, out.URL.Scheme, out.URL.Host = "", "http", p.serverAddr
	out.Body = nil
	if len(body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	query := out.URL.Query()
	if !query.Has("list-type") {
		return out
	}
	p.pages.Add(1)
	if maxKeys := p.maxKeys.Load(); maxKeys > 0 {
		query.Set("max-keys", strconv.FormatInt(maxKeys, 10))
		out.URL.RawQuery = query.Encode()
		keys := aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}
		abortOn(v4.NewSigner().SignHTTP(r.Context(), keys, out, out.Header.Get("X-Amz-Content-Sha256"), "s3", region, time.Now()))
	}
	return out
}

// sendHalf waits until the server has dealt with the request, so that a test sees what that left behind.
func (p *Proxy) sendHalf(request *http.Request, bodyBytes int) error {
	var wire bytes.Buffer
	if err := request.Write(&wire); err != nil {
		return err
	}
	conn, err := net.DialTimeout("tcp", p.serverAddr, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if _, err := conn.Write(wire.Bytes()[:wire.Len()-(bodyBytes+1)/2]); err != nil {
		return err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn)
	return err
}

// abortOn closes the client's connection after an error.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
