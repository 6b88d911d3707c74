package objectstore

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	connectTimeout = 10 * time.Second
	// stallTimeout is how long a request may move no byte.
	stallTimeout = 30 * time.Second
	// requestTimeout ends one that only trickles. It lets 25 MiB through at 45 KB/s.
	requestTimeout = 10 * time.Minute
	// maxIdleConnections exceeds the requests that a broker, a backup or a restore has in flight.
	maxIdleConnections = 64
	bufferBytes        = 64 << 10
)

// watchedTransport bounds the time of each request, up to the end of its response.
type watchedTransport struct {
	inner          *http.Transport
	stall, overall time.Duration
}

func newWatchedTransport() *watchedTransport {
	return &watchedTransport{stall: stallTimeout, overall: requestTimeout, inner: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
		WriteBufferSize:     bufferBytes,
		ReadBufferSize:      bufferBytes,
	}}
}

func (t *watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	stalled := time.AfterFunc(t.stall, func() { cancel(fmt.Errorf("the server has stalled for %v", t.stall)) })
	late := time.AfterFunc(t.overall, func() { cancel(fmt.Errorf("the request has taken over %v", t.overall)) })
	progress := func() { stalled.Reset(t.stall) }

	request = request.WithContext(ctx)
	upload := &uploadBody{source: request.Body, progress: progress}
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = upload
	}
	finish := func() {
		_ = upload.Close() // It only reads memory.
		stalled.Stop()
		late.Stop()
		cancel(nil)
	}
	response, err := t.inner.RoundTrip(request)
	if err != nil {
		finish()
		return nil, err
	}
	progress()
	response.Body = &downloadBody{source: response.Body, progress: progress, finish: finish}
	return response, nil
}

// uploadBody lets go of its source when it is closed. net/http may read on after
// a request has failed, when the caller is already reusing the memory.
type uploadBody struct {
	progress func()

	mu     sync.Mutex
	source io.ReadCloser
}

func (u *uploadBody) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.source == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	u.progress()
	return u.source.Read(p)
}

func (u *uploadBody) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	source := u.source
	u.source = nil
	if source == nil {
		return nil
	}
	return source.Close()
}

type downloadBody struct {
	source           io.ReadCloser
	progress, finish func()
}

func (d *downloadBody) Read(p []byte) (int, error) {
	n, err := d.source.Read(p)
	if n > 0 {
		d.progress()
	}
	return n, err
}

func (d *downloadBody) Close() error {
	defer d.finish()
	return d.source.Close()
}
