package certs_test

import (
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestFilesThatOtherBrokersWouldRefuseDoNotOpen(t *testing.T) {
	set, dir := certstest.New(t), t.TempDir()
	changed := func(change func(*x509.Certificate)) certs.Files {
		template := certs.Template(certs.Broker, "host1", "host1")
		change(template)
		cert, key := set.Issue(template)
		return certs.Files{Cert: cert, Key: key, CA: set.CA}
	}
	good := changed(func(*x509.Certificate) {})
	open := func(files certs.Files) error {
		_, err := certs.Open(files, []string{"host1"}, testkit.Quiet)
		return err
	}
	testkit.Must(t, open(good))
	for want, files := range map[string]certs.Files{
		"expired on":                   changed(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }),
		"check this machine's clock":   changed(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }),
		"serverAuth and clientAuth":    changed(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }),
		`the advertised host "host1"`:  {Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA},
		"needs OU=millpond-broker":     {Cert: set.AdminCert, Key: set.AdminKey, CA: set.CA},
		"is not the unencrypted PEM":   {Cert: good.Cert, Key: set.AdminKey, CA: set.CA},
		"does not chain to a valid CA": {Cert: good.Cert, Key: good.Key, CA: certstest.New(t).CA},
		"holds no PEM certificate":     {Cert: good.Key, Key: good.Cert, CA: set.CA},
		"no such file":                 {Cert: good.Cert, Key: filepath.Join(dir, "missing"), CA: set.CA},
		"is not a regular file":        {Cert: good.Cert, Key: good.Key, CA: dir},
		"cut short":                    {Cert: good.Cert, Key: good.Key, CA: write(t, filepath.Join(dir, "ca"), read(t, set.CA)+read(t, set.CA)[:100])},
	} {
		if err := open(files); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "-----") {
			t.Errorf("got %v, want %q and no PEM", err, want)
		}
	}
}

func TestReloadKeepsTheOldPairUntilTheNewOneIsWhole(t *testing.T) {
	set := certstest.New(t)
	var log strings.Builder
	store, err := certs.Open(certs.Files{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA}, nil, slog.New(slog.NewTextHandler(&log, nil)))
	testkit.Must(t, err)
	want := func(step, name string, warnings, reloads int) {
		t.Helper()
		for range 3 {
			store.Reload()
		}
		config, _ := store.Server(0).GetConfigForClient(nil)
		if got := config.Certificates[0].Leaf; got.Subject.CommonName != name || !store.Expiry().Equal(got.NotAfter) {
			t.Errorf("%s: serves %q until %v, want %q until %v", step, got.Subject.CommonName, store.Expiry(), name, got.NotAfter)
		}
		if strings.Count(log.String(), "WARN") != warnings || strings.Count(log.String(), "reloaded") != reloads {
			t.Errorf("%s: want %d warnings and %d reloads in:\n%s", step, warnings, reloads, &log)
		}
		log.Reset()
	}
	template := certs.Template(certs.Broker, "renewed")
	template.NotAfter = time.Now().Add(time.Hour)
	cert, key := set.Issue(template)

	want("unchanged", "broker", 0, 0)
	write(t, set.BrokerCert, read(t, cert)[:200])
	want("half a certificate", "broker", 1, 0)
	write(t, set.BrokerCert, read(t, cert))
	want("the old key", "broker", 1, 0)
	testkit.Must(t, os.Remove(set.BrokerKey))
	want("no key", "broker", 1, 0)
	write(t, set.BrokerKey, read(t, key))
	want("a whole pair", "renewed", 0, 1)
}
