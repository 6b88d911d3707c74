package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/textio"
)

// maxFileBytes is several times a system's whole list of CAs.
const maxFileBytes = 1 << 20

// Files names a broker's PEM files.
type Files struct{ Cert, Key, CA string }

// contents is what the files held at one moment.
type contents struct{ cert, key, ca string }

// material is a certificate that has passed every check, with the CAs that were read beside it.
type material struct {
	source      contents
	certificate tls.Certificate
	authorities *x509.CertPool
	expiry      time.Time
}

func (f Files) read() (c contents, err error) {
	if c.cert, err = readFile("--tls-cert", f.Cert); err != nil {
		return c, err
	}
	if c.key, err = readFile("--tls-key", f.Key); err != nil {
		return c, err
	}
	c.ca, err = readFile("--tls-ca", f.CA)
	return c, err
}

func readFile(flag, path string) (string, error) {
	// Opening a pipe could wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s %q is not a regular file: name a PEM file that can be read again", flag, path)
	}
	text, err := textio.ReadFile(path, maxFileBytes)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", flag, err)
	}
	return string(text), nil
}

// check returns the material if other brokers would accept it at each of the hosts.
func (f Files) check(c contents, hosts []string) (*material, error) {
	authorities, err := parseCertificates(c.ca)
	if err != nil {
		return nil, fmt.Errorf("--tls-ca %q %w", f.CA, err)
	}
	chain, err := parseCertificates(c.cert)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert %q %w", f.Cert, err)
	}
	m := &material{source: c, authorities: poolOf(authorities)}
	if m.certificate, err = tls.X509KeyPair([]byte(c.cert), []byte(c.key)); err != nil {
		return nil, fmt.Errorf("--tls-key %q is not the unencrypted PEM key of --tls-cert %q: %w", f.Key, f.Cert, err)
	}
	if err := checkLeaf(chain[0], hosts); err != nil {
		return nil, fmt.Errorf("--tls-cert %q %w", f.Cert, err)
	}
	// Verify is content with any one of the usages that it is given.
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		paths, err := chain[0].Verify(x509.VerifyOptions{Roots: m.authorities, Intermediates: poolOf(chain[1:]), KeyUsages: []x509.ExtKeyUsage{usage}})
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage {
			return nil, fmt.Errorf("--tls-cert %q needs both extended key usages, serverAuth and clientAuth, since brokers dial each other: reissue it", f.Cert)
		} else if err != nil {
			return nil, fmt.Errorf("--tls-cert %q does not chain to a valid CA in --tls-ca %q; give the CA that signed it, and put any intermediates after the certificate: %w",
				f.Cert, f.CA, err)
		}
		m.expiry = expiryOf(paths)
	}
	return m, nil
}

func checkLeaf(leaf *x509.Certificate, hosts []string) error {
	switch now := time.Now(); {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("expired on %s: renew it, as with `broker certs --renew`", date(leaf.NotAfter))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("is not valid until %s: check this machine's clock", date(leaf.NotBefore))
	case !Broker.isOf(leaf):
		return fmt.Errorf("is not a broker's: its subject needs OU=%s, as `broker certs` gives it", Broker)
	}
	for _, host := range hosts {
		if err := leaf.VerifyHostname(host); err != nil {
			return fmt.Errorf("does not cover the advertised host %q; reissue it with that host, or advertise one that it names: %w", host, err)
		}
	}
	return nil
}

// expiryOf returns when the last of the paths to a CA stops being valid.
func expiryOf(paths [][]*x509.Certificate) (expiry time.Time) {
	for _, path := range paths {
		first := slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		if first.NotAfter.After(expiry) {
			expiry = first.NotAfter
		}
	}
	return expiry
}

// parseCertificates refuses the damaged blocks that pem.Decode skips: half a file must not drop a CA.
func parseCertificates(text string) (certificates []*x509.Certificate, err error) {
	data := []byte(text)
	unread := bytes.Count(data, []byte("-----BEGIN"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		unread--
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds a damaged certificate: %w", err)
		}
		certificates = append(certificates, certificate)
	}
	if unread > 0 {
		return nil, errors.New("holds a PEM block that is cut short or damaged")
	}
	if len(certificates) == 0 {
		return nil, errors.New("holds no PEM certificate")
	}
	return certificates, nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
