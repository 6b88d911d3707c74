package certs

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// maxHostLength leaves room for ".crt" in the name of a file.
const maxHostLength = 251

// dnsName allows underscores, which containers' names have.
var dnsName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*$`)

// Host is the names and IP addresses of one broker. Each is safe as the name of a file.
type Host struct{ names []string }

// Name returns the first of the names, which the broker's files are called after.
func (h Host) Name() string { return h.names[0] }

// ParseHosts reads one broker from each word, with commas between the names of one that has several.
func ParseHosts(words []string) ([]Host, error) {
	var hosts []Host
	for _, word := range words {
		var host Host
		for text := range strings.SplitSeq(word, ",") {
			name, err := parseName(text)
			if err != nil {
				return nil, fmt.Errorf("host %q %w", text, err)
			}
			host.names = append(host.names, name)
		}
		switch name := host.Name(); {
		case name == AuthorityName || name == AdminName:
			return nil, fmt.Errorf("host %q would take the files %s.crt and %[2]s.key: put another of its names first, as in 10.0.0.1,%[2]s", word, name)
		case slices.ContainsFunc(hosts, func(other Host) bool { return other.Name() == name }):
			return nil, fmt.Errorf("host %q is given twice; brokers on one host can share its files", name)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

func parseName(text string) (string, error) {
	if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
		if ip = ip.Unmap(); ip.IsUnspecified() {
			return "", errors.New("is a wildcard: give the name or address that others dial")
		}
		return ip.String(), nil
	}
	if _, _, err := net.SplitHostPort(text); err == nil {
		return "", errors.New("has a port or a scheme: give the host alone")
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	if len(name) > maxHostLength || !dnsName.MatchString(name) {
		return "", errors.New("is neither an IP address nor a DNS name of ASCII letters, digits, '-', '_' and '.'")
	}
	return name, nil
}
