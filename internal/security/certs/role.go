// Package certs makes, loads and checks the certificates of a cluster.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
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
