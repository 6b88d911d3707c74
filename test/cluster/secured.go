package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/security/certs"
)

// CertDir returns the directory of the files that the brokers follow: ca.crt, and the .crt
// and .key of admin, broker-1, broker-2 and so on. It panics without [Config.Secured].
func (c *Cluster) CertDir() string {
	if !c.config.Secured {
		panic("cluster: there are no certificates without Config.Secured")
	}
	return filepath.Join(c.dir, "certs")
}

// AdminTLS returns the configuration of a client with the admin certificate that
// is in [Cluster.CertDir] now. Without [Config.Secured] it returns nil.
func (c *Cluster) AdminTLS() (*tls.Config, error) {
	if !c.config.Secured {
		return nil, nil
	}
	dir := certs.Directory(c.CertDir())
	admin, err := tls.LoadX509KeyPair(dir.Cert(certs.AdminName), dir.Key(certs.AdminName))
	if err != nil {
		return nil, err
	}
	authorities, err := os.ReadFile(dir.Cert(certs.AuthorityName))
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{admin}}
	config.RootCAs.AppendCertsFromPEM(authorities)
	return config, nil
}

func certName(id int) string { return fmt.Sprint("broker-", id) }

func (c *Cluster) issueCertificates() error {
	var names []string
	for _, id := range c.allIDs() {
		names = append(names, certName(id))
	}
	hosts, err := certs.ParseHosts(names)
	if err == nil {
		_, err = certs.Directory(c.CertDir()).Issue(certs.Order{Hosts: hosts})
	}
	return err
}

func (c *Cluster) tlsFlags(id int) []string {
	dir := certs.Directory(c.CertDir())
	return []string{"--tls-ca", dir.Cert(certs.AuthorityName), "--tls-cert", dir.Cert(certName(id)), "--tls-key", dir.Key(certName(id))}
}

// dial reads the certificates each time, so that a test can replace them.
func (c *Cluster) dial(ctx context.Context, address string) (net.Conn, error) {
	config, err := c.AdminTLS()
	switch {
	case err != nil:
		return nil, err
	case config == nil:
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	config.NextProtos = []string{"h2"}
	return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
}
