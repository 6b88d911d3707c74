package certs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// The names of the pairs in a directory that are not a host's.
const (
	AuthorityName = "ca"
	AdminName     = "admin"
)

// Directory holds a cluster's pairs, each as NAME.crt and NAME.key.
type Directory string

// Cert returns the path of a pair's certificate.
func (d Directory) Cert(name string) string { return filepath.Join(string(d), name+".crt") }

// Key returns the path of a pair's key.
func (d Directory) Key(name string) string { return filepath.Join(string(d), name+".key") }

// Order says what to issue. A CA and an admin certificate are made if there are none.
type Order struct {
	Hosts []Host
	// Renew allows the hosts' files to be replaced, and RenewAdmin replaces the admin's.
	Renew, RenewAdmin bool
}

// Issued is a pair that has been written.
type Issued struct {
	Name     string
	Replaced bool
	pair     Pair
}

// Issue carries out an order, and returns what it wrote. An order that it refuses writes nothing.
func (d Directory) Issue(order Order) ([]Issued, error) {
	if err := vfs.MkdirDurable(vfs.OS, string(d)); err != nil {
		return nil, err
	}
	if err := d.finishInterrupted(); err != nil {
		return nil, err
	}
	planned, err := d.plan(order)
	if err != nil {
		return nil, err
	}
	installed, err := d.install(planned)
	return planned[:installed], err
}

func (d Directory) plan(order Order) ([]Issued, error) {
	authority, planned, err := d.authority()
	if err != nil {
		return nil, err
	}
	if has := d.has(AdminName); !has || order.RenewAdmin {
		pair, err := authority.Sign(Template(Admin, AdminName))
		if err != nil {
			return nil, err
		}
		planned = append(planned, Issued{AdminName, has, pair})
	} else if len(planned) > 0 {
		return nil, fmt.Errorf("%q holds an admin certificate and no CA: put ca.crt and ca.key back, or choose another --dir for a new CA", d)
	}
	for _, host := range order.Hosts {
		has := d.has(host.Name())
		if has && !order.Renew {
			return nil, fmt.Errorf("%q already holds the files of %s: give --renew to replace them, or leave that host out", d, host.Name())
		}
		pair, err := authority.Sign(Template(Broker, host.Name(), host.names...))
		if err != nil {
			return nil, err
		}
		planned = append(planned, Issued{host.Name(), has, pair})
	}
	return planned, nil
}

// authority returns the directory's CA, or a new one with the pair that is yet to be written.
func (d Directory) authority() (*Authority, []Issued, error) {
	if !d.has(AuthorityName) {
		pair, err := NewAuthority()
		if err != nil {
			return nil, nil, err
		}
		authority, err := LoadAuthority(pair)
		return authority, []Issued{{Name: AuthorityName, pair: pair}}, err
	}
	cert, certErr := readFile("the CA", d.Cert(AuthorityName))
	key, keyErr := readFile("the CA's key", d.Key(AuthorityName))
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, nil, fmt.Errorf("%w; signing needs both ca.crt and ca.key: put them back, or choose another --dir for a new CA", err)
	}
	authority, err := LoadAuthority(Pair{[]byte(cert), []byte(key)})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot sign with %q and its key: %w; restore them, or choose another --dir for a new CA", d.Cert(AuthorityName), err)
	}
	return authority, nil, nil
}

// has reports whether either file of a pair may be there. A key is often kept elsewhere.
func (d Directory) has(name string) bool {
	_, certErr := os.Lstat(d.Cert(name))
	_, keyErr := os.Lstat(d.Key(name))
	return !errors.Is(certErr, fs.ErrNotExist) || !errors.Is(keyErr, fs.ErrNotExist)
}
