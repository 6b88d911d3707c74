// Package certstest makes the certificates of a secured cluster for a test.
package certstest

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/millpond-log/millpond/internal/security/certs"
)

// Set is a CA, an admin certificate, and a certificate that suits any broker on loopback.
type Set struct {
	// These are the paths of PEM files.
	CA, BrokerCert, BrokerKey, AdminCert, AdminKey string

	t         testing.TB
	authority *certs.Authority
	roots     *x509.CertPool
}

// New makes a set in a directory that is removed after the test.
func New(t testing.TB) *Set {
	t.Helper()
	s := &Set{t: t, roots: x509.NewCertPool()}
	pair, err := certs.NewAuthority()
	s.check(err)
	s.authority, err = certs.LoadAuthority(pair)
	s.check(err)
	s.roots.AppendCertsFromPEM(pair.Cert)
	s.CA, _ = s.write(pair)
	s.BrokerCert, s.BrokerKey = s.Issue(certs.Template(certs.Broker, "broker"))
	s.AdminCert, s.AdminKey = s.Issue(certs.Template(certs.Admin, "admin"))
	return s
}

// Issue signs one more certificate, and returns the paths of it and its key.
func (s *Set) Issue(template *x509.Certificate) (cert, key string) {
	s.t.Helper()
	pair, err := s.authority.Sign(template)
	s.check(err)
	return s.write(pair)
}

// Client returns the configuration of a client that trusts the CA and has no certificate.
func (s *Set) Client() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: s.roots}
}

// Admin returns the configuration of a client with the admin certificate.
func (s *Set) Admin() *tls.Config { return s.Presenting(s.AdminCert, s.AdminKey) }

// Presenting returns the configuration of a client that sends a certificate, whatever CAs the server names.
func (s *Set) Presenting(cert, key string) *tls.Config {
	s.t.Helper()
	pair, err := tls.LoadX509KeyPair(cert, key)
	s.check(err)
	config := s.Client()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return config
}

func (s *Set) write(pair certs.Pair) (cert, key string) {
	s.t.Helper()
	dir := s.t.TempDir()
	cert, key = filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	s.check(os.WriteFile(cert, pair.Cert, 0o600))
	s.check(os.WriteFile(key, pair.Key, 0o600))
	return cert, key
}

func (s *Set) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
