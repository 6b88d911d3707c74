// Package certs makes, loads and checks the certificates of a cluster.
package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

// Role is what a certificate entitles its holder to. It is an organizational unit (OU) of the subject.
type Role string

// The roles. Neither includes the other.
const (
	Broker Role = "millpond-broker"
	Admin  Role = "millpond-admin"
)

// Holds reports whether the other end has proved that it has a certificate with the role.
func Holds(state *tls.ConnectionState, role Role) bool {
	return state != nil && len(state.VerifiedChains) > 0 && role.isOf(state.VerifiedChains[0][0])
}

func (r Role) isOf(certificate *x509.Certificate) bool {
	return slices.Contains(certificate.Subject.OrganizationalUnit, string(r))
}

const (
	day               = 24 * time.Hour
	authorityLifetime = 3650 * day
	// Apple's systems refuse a server certificate that lasts over 825 days.
	lifetime = 730 * day
	// backdating makes a new certificate valid on a machine whose clock is behind.
	backdating = time.Hour
	// maxNameLength is X.509's bound on a common name.
	maxNameLength = 64
)

// Pair is a certificate and its PKCS#8 key, both in PEM.
type Pair struct{ Cert, Key []byte }

// Authority signs certificates.
type Authority struct {
	cert *x509.Certificate
	key  crypto.PrivateKey
}

// NewAuthority makes a CA. Its name is unique, so that an old and a new one can be trusted together.
func NewAuthority() (Pair, error) {
	now := time.Now()
	return sign(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "Millpond CA " + rand.Text()[:8]},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(authorityLifetime),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, nil)
}

// LoadAuthority returns the CA whose certificate comes first in the pair.
func LoadAuthority(pair Pair) (*Authority, error) {
	loaded, err := tls.X509KeyPair(pair.Cert, pair.Key)
	switch {
	case err != nil:
		return nil, err
	case !loaded.Leaf.IsCA:
		return nil, errors.New("the certificate is not a CA's")
	case time.Now().After(loaded.Leaf.NotAfter):
		return nil, fmt.Errorf("the CA expired on %s", date(loaded.Leaf.NotAfter))
	}
	return &Authority{loaded.Leaf, loaded.PrivateKey}, nil
}

// Template describes a certificate for Sign. A broker's is valid for the hosts and for loopback.
func Template(role Role, name string, hosts ...string) *x509.Certificate {
	now := time.Now()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name[:min(len(name), maxNameLength)], OrganizationalUnit: []string{string(role)}},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if role != Broker {
		return template
	}
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	for _, host := range slices.Concat(hosts, []string{"localhost", "127.0.0.1", "::1"}) {
		if ip := net.ParseIP(host); ip == nil && !slices.Contains(template.DNSNames, host) {
			template.DNSNames = append(template.DNSNames, host)
		} else if ip != nil && !slices.ContainsFunc(template.IPAddresses, ip.Equal) {
			template.IPAddresses = append(template.IPAddresses, ip)
		}
	}
	return template
}

// Sign makes a key and its certificate. It shortens the template's life to the CA's.
func (a *Authority) Sign(template *x509.Certificate) (Pair, error) {
	if template.NotAfter.After(a.cert.NotAfter) {
		template.NotAfter = a.cert.NotAfter
	}
	return sign(template, a)
}

// sign uses P-256, the one curve that every TLS library has. Without an issuer the certificate signs itself.
func sign(template *x509.Certificate, issuer *Authority) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if issuer == nil {
		issuer = &Authority{template, key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return Pair{}, fmt.Errorf("sign a certificate: %w", err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return Pair{}, err
	}
	return Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }
