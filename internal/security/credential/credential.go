// Package credential turns a password into the verifiers that are stored in its place, and checks passwords against them.
package credential

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"hash"
	"strings"

	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// The mechanisms for which a user has a verifier.
const (
	SHA256 = "SCRAM-SHA-256"
	SHA512 = "SCRAM-SHA-512"
)

const (
	// Iterations is the most that Kafka allows, and so the most that its clients expect.
	Iterations = 16384
	// SaltBytes is the length of a new salt.
	SaltBytes = 16

	minPasswordBytes = 12
	maxPasswordBytes = 256
)

var hashes = map[string]func() hash.Hash{SHA256: sha256.New, SHA512: sha512.New}

// CheckPassword returns why a password is not allowed, without repeating it.
func CheckPassword(password string) error {
	// SCRAM clients disagree on how to normalise anything else.
	if strings.ContainsFunc(password, func(c rune) bool { return c < ' ' || c > '~' }) {
		return errcode.New(errcode.Invalid, "a password may hold only printable ASCII characters")
	}
	if len(password) < minPasswordBytes || len(password) > maxPasswordBytes {
		return errcode.New(errcode.Invalid, "a password has %d to %d characters", minPasswordBytes, maxPasswordBytes)
	}
	return nil
}

// New returns a verifier for each mechanism, with fresh salts.
func New(password string) ([]*api.Verifier, error) {
	if err := CheckPassword(password); err != nil {
		return nil, err
	}
	var verifiers []*api.Verifier
	for _, mechanism := range []string{SHA256, SHA512} {
		v := &api.Verifier{Mechanism: mechanism, Salt: make([]byte, SaltBytes), Iterations: Iterations}
		_, _ = rand.Read(v.Salt) // it never fails
		var err error
		if v.StoredKey, v.ServerKey, err = derive(v, password); err != nil {
			return nil, err
		}
		verifiers = append(verifiers, v)
	}
	return verifiers, nil
}

// Of returns a user's verifier for a mechanism, or nil.
func Of(user *api.User, mechanism string) *api.Verifier {
	for _, v := range user.GetVerifiers() {
		if v.GetMechanism() == mechanism {
			return v
		}
	}
	return nil
}

// Complete reports whether a user has verifiers such as New makes. It is for those that come from a backup.
func Complete(user *api.User) bool {
	for mechanism, h := range hashes {
		v, size := Of(user, mechanism), h().Size()
		if len(v.GetSalt()) != SaltBytes || v.GetIterations() != Iterations || len(v.GetStoredKey()) != size || len(v.GetServerKey()) != size {
			return false
		}
	}
	return len(user.GetVerifiers()) == len(hashes)
}

// Matches reports whether a verifier was made from the password. It takes milliseconds.
func Matches(v *api.Verifier, password string) bool {
	// HMAC pads its key with zeros, so a password would also match with some added.
	if CheckPassword(password) != nil {
		return false
	}
	storedKey, _, err := derive(v, password)
	return err == nil && hmac.Equal(storedKey, v.GetStoredKey())
}

// Proves reports whether a SCRAM client's proof of a transcript was made with the verifier's password (RFC 5802).
func Proves(v *api.Verifier, transcript string, proof []byte) bool {
	h := hashes[v.GetMechanism()]
	clientKey := mac(h, v.GetStoredKey(), transcript)
	if len(proof) != len(clientKey) {
		return false
	}
	subtle.XORBytes(clientKey, clientKey, proof)
	stored := h()
	stored.Write(clientKey)
	return hmac.Equal(stored.Sum(nil), v.GetStoredKey())
}

// ServerSignature shows a SCRAM client that the broker has its verifier.
func ServerSignature(v *api.Verifier, transcript string) []byte {
	return mac(hashes[v.GetMechanism()], v.GetServerKey(), transcript)
}

// Decoy returns a verifier that no password matches, and that is the same for the same key
// and name. With it, a login as an unknown user looks like one with a wrong password.
func Decoy(key []byte, name, mechanism string) *api.Verifier {
	size := hashes[mechanism]().Size()
	return &api.Verifier{
		Mechanism: mechanism, Salt: mac(sha256.New, key, mechanism+" "+name)[:SaltBytes], Iterations: Iterations,
		StoredKey: make([]byte, size), ServerKey: make([]byte, size),
	}
}

func derive(v *api.Verifier, password string) (storedKey, serverKey []byte, err error) {
	h := hashes[v.GetMechanism()]
	salted, err := pbkdf2.Key(h, password, v.GetSalt(), int(v.GetIterations()), h().Size())
	if err != nil {
		return nil, nil, err
	}
	stored := h()
	stored.Write(mac(h, salted, "Client Key"))
	return stored.Sum(nil), mac(h, salted, "Server Key"), nil
}

func mac(h func() hash.Hash, key []byte, text string) []byte {
	m := hmac.New(h, key)
	m.Write([]byte(text))
	return m.Sum(nil)
}
