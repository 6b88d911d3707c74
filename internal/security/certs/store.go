package certs

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

const reloadInterval = time.Second

// Store holds a broker's certificate and CAs, and follows their files.
type Store struct {
	files   Files
	hosts   []string
	logger  *slog.Logger
	current atomic.Pointer[material]
	// refused is what the files held when reload last warned, or nil if they have been good since.
	refused *contents
}

// Open loads the files. The certificate, and each later one, must be a broker's and cover the hosts.
func Open(files Files, hosts []string, logger *slog.Logger) (*Store, error) {
	source, err := files.read()
	if err != nil {
		return nil, err
	}
	m, err := files.check(source, hosts)
	if err != nil {
		return nil, err
	}
	s := &Store{files: files, hosts: hosts, logger: logger}
	s.current.Store(m)
	return s, nil
}

// Follow takes up changes to the files until ctx ends. It compares their
// contents, so it does not matter how they were replaced.
func (s *Store) Follow(ctx context.Context) {
	for wait.Sleep(ctx, reloadInterval) {
		s.reload()
	}
}

func (s *Store) reload() {
	source, err := s.files.read()
	if err == nil && source != s.current.Load().source {
		var m *material
		if m, err = s.files.check(source, s.hosts); err == nil {
			s.current.Store(m)
			s.logger.Info("reloaded the TLS files", "expires", date(m.expiry))
		}
	}
	if err == nil {
		s.refused = nil
	} else if s.refused == nil || *s.refused != source {
		s.refused = &source
		s.logger.Warn("the TLS files have changed and cannot be used, so the earlier ones stay in use", "error", err)
	}
}

// Expiry returns when the certificate in use, or the CA behind it, expires.
func (s *Store) Expiry() time.Time { return s.current.Load().expiry }

// Server returns a listener's configuration. Each handshake uses the files of its moment.
func (s *Store) Server(clientAuth tls.ClientAuthType, protocols ...string) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		m := s.current.Load()
		return &tls.Config{
			MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{m.certificate}, NextProtos: protocols,
			// The request names these CAs, so a browser with no certificate of theirs does not prompt.
			ClientAuth: clientAuth, ClientCAs: m.authorities,
			// A resumed session would skip the check against today's CAs.
			SessionTicketsDisabled: true,
		}, nil
	}}
}

// Client returns the configuration for one connection to the broker at host.
func (s *Store) Client(host string, protocols ...string) *tls.Config {
	m := s.current.Load()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: host, RootCAs: m.authorities, NextProtos: protocols,
		// Sent even to a broker that names other CAs, whose refusal then gives the real reason.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &m.certificate, nil },
	}
}
