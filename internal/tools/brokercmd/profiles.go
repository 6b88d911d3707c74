package brokercmd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/logthrottle"
	"github.com/millpond-log/millpond/internal/security/certs"
)

const (
	profileDescriptors = 20
	profileIdleTimeout = 10 * time.Second
)

// serveProfiles follows the node's rules on addresses and TLS. It asks for the admin
// certificate and knows no users, so that it works on a node that has lost its cluster.
func serveProfiles(ctx context.Context, address string, node broker.Config) (stop func(), err error) {
	logger := logthrottle.New(node.Logger)
	config := listen.Config{Protocol: listen.HTTP, Limits: listen.Within(profileDescriptors), Logger: logger}
	handler, scheme := profileHandler(), "http"
	if node.TLSCert != "" && node.TLSKey != "" && node.TLSCA != "" {
		// The node logs what becomes of the same files.
		config.Certs, err = certs.Open(certs.Files{Cert: node.TLSCert, Key: node.TLSKey, CA: node.TLSCA}, nil, slog.New(slog.DiscardHandler))
		if err != nil {
			return nil, err
		}
		handler, scheme = adminsOnly(handler), "https"
	}
	socket, err := listen.Bind(ctx, "--pprof-listen", address, config.Certs != nil || node.Insecure)
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler: handler, ConnContext: withRemote,
		ReadHeaderTimeout: profileIdleTimeout, IdleTimeout: profileIdleTimeout, MaxHeaderBytes: 16 << 10,
	}
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	if config.Certs != nil {
		tasks.Go(func() { config.Certs.Follow(ctx) })
	}
	tasks.Go(func() {
		if err := server.Serve(listen.Open(socket, config)); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the profile server stopped", "error", err)
		}
	})
	logger.Info("serving profiles", "url", fmt.Sprintf("%s://%s/debug/pprof/", scheme, socket.Addr()))
	return func() {
		cancel()
		_ = server.Close()
		tasks.Wait()
	}, nil
}

func profileHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
}

func adminsOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !certs.Holds(r.TLS, certs.Admin) {
			http.Error(w, "Profiles need the admin certificate: fetch them with `curl --cert admin.crt --key admin.key`.", http.StatusForbidden)
			return
		}
		listen.LoggedIn(r.Context().Value(remoteKey{}).(net.Addr))
		next.ServeHTTP(w, r)
	})
}

type remoteKey struct{}

// withRemote keeps the address itself, of which a request has only the text.
func withRemote(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, remoteKey{}, conn.RemoteAddr())
}
