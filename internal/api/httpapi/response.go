package httpapi

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/millpond-log/millpond/internal/errcode"
)

const (
	maxResponseBytes = 16 << 20
	plainText        = "text/plain; charset=utf-8"
	// contentPolicy lets a page use this listener's files and nothing else, and turn no string into markup.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

// response is an http.ResponseWriter in memory.
type response struct {
	header     http.Header
	status     int
	body       bytes.Buffer
	overflowed bool
}

func newResponse() *response {
	return &response{status: http.StatusOK, header: http.Header{
		"Cache-Control":                {"no-store"},
		"Content-Security-Policy":      {contentPolicy},
		"Cross-Origin-Resource-Policy": {"same-origin"},
		"Referrer-Policy":              {"no-referrer"},
		"X-Content-Type-Options":       {"nosniff"},
	}}
}

func (r *response) Header() http.Header    { return r.header }
func (r *response) WriteHeader(status int) { r.status = status }

// Write drops the excess quietly, since the handler reports it once.
func (r *response) Write(p []byte) (int, error) {
	r.overflowed = r.overflowed || r.body.Len()+len(p) > maxResponseBytes
	if r.overflowed {
		return len(p), nil
	}
	return r.body.Write(p)
}

func (r *response) send(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.Header().Set("Content-Length", strconv.Itoa(r.body.Len()))
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body.Bytes()) // It fails only when the client is gone.
}

// refusal is an error that only HTTP has.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

func failure(err error) *response {
	r := newResponse()
	r.header.Set("Content-Type", plainText)
	r.status = statusOf(err)
	switch r.status {
	case http.StatusUnauthorized:
		r.header.Set("WWW-Authenticate", `Basic realm="Millpond", charset="UTF-8"`)
	case http.StatusMethodNotAllowed:
		r.header.Set("Allow", http.MethodGet)
	}
	fmt.Fprintln(r, err)
	return r
}

func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	switch errcode.CodeOf(err) {
	case errcode.Unauthenticated:
		return http.StatusUnauthorized
	case errcode.Denied:
		return http.StatusForbidden
	case errcode.Invalid, errcode.OutOfRange:
		return http.StatusBadRequest
	case errcode.UnknownTopic, errcode.UnknownPartition, errcode.UnknownGroup:
		return http.StatusNotFound
	case errcode.Unavailable, errcode.NotLeader:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
