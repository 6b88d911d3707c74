package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/input"
	"github.com/millpond-log/millpond/internal/textio"
)

// maxPasswordLine is above any password, so that the broker's refusal names the real limit.
const maxPasswordLine = 4 << 10

// maxPEMBytes is many times a system's whole list of CAs.
const maxPEMBytes = 4 << 20

// login is the flags that say who calls a cluster with TLS. A password is never a flag, which other users could see.
type login struct {
	ca, cert, key      string
	user, passwordFile string
}

func (l *login) bind(flags *pflag.FlagSet) {
	flags.StringVar(&l.ca, "tls-ca", "", "use TLS, and trust the CA in `FILE`; also MILLPOND_TLS_CA")
	flags.StringVar(&l.cert, "tls-cert", "", "log in with the admin certificate in `FILE`; also MILLPOND_TLS_CERT")
	flags.StringVar(&l.key, "tls-key", "", "the `FILE` of that certificate's key; also MILLPOND_TLS_KEY")
	flags.StringVarP(&l.user, "user", "u", "", "log in as `NAME`, over TLS; also MILLPOND_USER")
	flags.StringVar(&l.passwordFile, "password-file", "", "read that user's password from `FILE`; otherwise it is MILLPOND_PASSWORD")
}

func (l login) configure(cfg *client.Config, getenv func(string) string) (err error) {
	l.ca, l.cert, l.key = cmp.Or(l.ca, getenv("MILLPOND_TLS_CA")), cmp.Or(l.cert, getenv("MILLPOND_TLS_CERT")), cmp.Or(l.key, getenv("MILLPOND_TLS_KEY"))
	cfg.User, cfg.Password = cmp.Or(l.user, getenv("MILLPOND_USER")), getenv("MILLPOND_PASSWORD")
	if l.passwordFile != "" {
		if cfg.Password, err = readPasswordFile(l.passwordFile); err != nil {
			return misuse("--password-file: %w", err)
		}
	}
	switch {
	case cfg.User != "" && cfg.Password == "":
		return misuse("user %q needs a password: set MILLPOND_PASSWORD, or give --password-file", cfg.User)
	case cfg.User == "" && cfg.Password != "":
		return misuse("there is a password but no user: give --user, or set MILLPOND_USER")
	case (l.cert == "") != (l.key == ""):
		return misuse("--tls-cert and --tls-key go together")
	case l.ca != "" || l.cert != "" || cfg.User != "":
		cfg.TLS, err = l.tlsConfig()
	}
	return err
}

// tlsConfig trusts the system's CAs unless one is named.
func (l login) tlsConfig() (*tls.Config, error) {
	config := new(tls.Config)
	if l.ca != "" {
		pem, err := textio.ReadFile(l.ca, maxPEMBytes)
		if err != nil {
			return nil, misuse("--tls-ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, misuse("--tls-ca: %q holds no PEM certificate", l.ca)
		}
	}
	if l.cert != "" {
		pair, err := l.keyPair()
		if err != nil {
			return nil, misuse("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (l login) keyPair() (tls.Certificate, error) {
	cert, err := textio.ReadFile(l.cert, maxPEMBytes)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := textio.ReadFile(l.key, maxPEMBytes)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

func readPasswordFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return firstLine(file)
}

func firstLine(r io.Reader) (string, error) {
	line, err := input.NewLines(r, maxPasswordLine).Next()
	if errors.Is(err, io.EOF) || (err == nil && len(line) == 0) {
		return "", errors.New("its first line is empty")
	} else if err != nil {
		return "", fmt.Errorf("cannot read its first line: %w", err)
	}
	return string(line), nil
}
