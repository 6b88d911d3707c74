package certs_test

import (
	"crypto/tls"
	"os"
	"testing"

	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestTheNextOrderFinishesAPairThatWasLeftWithOnlyItsKey(t *testing.T) {
	d := certs.Directory(t.TempDir())
	_, err := d.Issue(certs.Order{})
	testkit.Must(t, err)
	// A directory in the certificate's place stops the renewal after the key.
	cert := d.Cert(certs.AdminName)
	testkit.Must(t, os.Remove(cert), os.Mkdir(cert, 0o700))
	if _, err := d.Issue(certs.Order{RenewAdmin: true}); err == nil {
		t.Fatal("the renewal succeeded")
	}
	testkit.Must(t, os.Remove(cert))

	_, err = d.Issue(certs.Order{})
	testkit.Must(t, err)
	_, err = tls.LoadX509KeyPair(cert, d.Key(certs.AdminName))
	names, listErr := vfs.OS.ReadDir(string(d))
	testkit.Must(t, err, listErr)
	testkit.WantEqual(t, "the files", names, "admin.crt", "admin.key", "ca.crt", "ca.key")
}
