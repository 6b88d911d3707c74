// Package credential turns a password into the verifiers that are stored in its place, and checks passwords against them.
package credential

import (
	"bytes"
	"cmp"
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

// The mechanisms.
const (
	SHA256 = "SCRAM-SHA-256"
	SHA512 = "SCRAM-SHA-512"
	// Plain is every login that sends the password itself. It has no verifier of its own, and uses the user's first.
	Plain = "PLAIN"
)

const (
	// Iterations is the most that Kafka allows, and so the most that its clients expect.
	Iterations = 16384
	// SaltBytes is the length of a new salt.
	SaltBytes = 16

	// minIterations is the least that Kafka allows.
	minIterations = 4096
	maxSaltBytes  = 256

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
	var verifiers []*api.Verifier
	for _, mechanism := range []string{SHA256, SHA512} {
		salt, salted, err := Salt(mechanism, password, Iterations)
		if err != nil {
			return nil, err
		}
		v, err := FromSalted(mechanism, salt, Iterations, salted)
		if err != nil {
			return nil, err
		}
		verifiers = append(verifiers, v)
	}
	return verifiers, nil
}

// Salt returns what a client sends in place of a password for one mechanism (KIP-554): a fresh salt, and the salted password.
func Salt(mechanism, password string, iterations int32) (salt, salted []byte, err error) {
	salt = make([]byte, SaltBytes)
	_, _ = rand.Read(salt) // it never fails
	if err := cmp.Or(CheckPassword(password), checkParameters(mechanism, salt, iterations)); err != nil {
		return nil, nil, err
	}
	salted, err = saltPassword(mechanism, password, salt, iterations)
	return salt, salted, err
}

// FromSalted returns the verifier of a password that a client has salted.
func FromSalted(mechanism string, salt []byte, iterations int32, salted []byte) (*api.Verifier, error) {
	if err := checkParameters(mechanism, salt, iterations); err != nil {
		return nil, err
	}
	h := hashes[mechanism]
	if size := h().Size(); len(salted) != size {
		return nil, errcode.New(errcode.Invalid, "a salted password for %s has %d bytes, not %d", mechanism, size, len(salted))
	}
	stored := h()
	stored.Write(mac(h, salted, "Client Key"))
	return &api.Verifier{
		Mechanism: mechanism, Salt: bytes.Clone(salt), Iterations: iterations, StoredKey: stored.Sum(nil), ServerKey: mac(h, salted, "Server Key"),
	}, nil
}

func checkParameters(mechanism string, salt []byte, iterations int32) error {
	switch {
	case hashes[mechanism] == nil:
		return errcode.New(errcode.Invalid, "mechanism %.100q is neither %s nor %s", mechanism, SHA256, SHA512)
	case iterations < minIterations || iterations > Iterations:
		return errcode.New(errcode.Invalid, "a credential has %d to %d iterations, not %d", minIterations, Iterations, iterations)
	case len(salt) == 0 || len(salt) > maxSaltBytes:
		return errcode.New(errcode.Invalid, "a salt has 1 to %d bytes, not %d", maxSaltBytes, len(salt))
	}
	return nil
}

// Of returns a user's verifier for a mechanism, or nil.
func Of(user *api.User, mechanism string) *api.Verifier {
	for _, v := range user.GetVerifiers() {
		if v.GetMechanism() == mechanism || mechanism == Plain {
			return v
		}
	}
	return nil
}

// Sound reports whether a user from a backup is one that a cluster could have stored.
func Sound(user *api.User) bool {
	for _, v := range user.GetVerifiers() {
		if checkParameters(v.GetMechanism(), v.GetSalt(), v.GetIterations()) != nil || Of(user, v.GetMechanism()) != v {
			return false
		}
		if size := hashes[v.GetMechanism()]().Size(); len(v.GetStoredKey()) != size || len(v.GetServerKey()) != size {
			return false
		}
	}
	return true
}

// Complete reports whether a user has verifiers such as New makes, which are the only ones of feature level 1.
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
	// CheckPassword does not apply: a client that salts a password chooses any.
	if v == nil || password == "" || strings.Contains(password, "\x00") {
		return false
	}
	salted, err := saltPassword(v.GetMechanism(), password, v.GetSalt(), v.GetIterations())
	if err != nil {
		return false
	}
	derived, err := FromSalted(v.GetMechanism(), v.GetSalt(), v.GetIterations(), salted)
	return err == nil && hmac.Equal(derived.GetStoredKey(), v.GetStoredKey())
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
	if mechanism == Plain {
		mechanism = SHA256
	}
	size := hashes[mechanism]().Size()
	return &api.Verifier{
		Mechanism: mechanism, Salt: mac(sha256.New, key, mechanism+" "+name)[:SaltBytes], Iterations: Iterations,
		StoredKey: make([]byte, size), ServerKey: make([]byte, size),
	}
}

func saltPassword(mechanism, password string, salt []byte, iterations int32) ([]byte, error) {
	h := hashes[mechanism]
	return pbkdf2.Key(h, password, salt, int(iterations), h().Size())
}

func mac(h func() hash.Hash, key []byte, text string) []byte {
	m := hmac.New(h, key)
	m.Write([]byte(text))
	return m.Sum(nil)
}
