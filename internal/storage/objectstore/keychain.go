package objectstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// roleTimeout bounds each request for a role's keys.
	roleTimeout = 5 * time.Second
	// keysInterval is the least time between two searches for keys.
	keysInterval = 10 * time.Second
)

// A keySource is a place that may have keys.
type keySource struct {
	name     string
	provider credentials.Provider
	// required says that the user has chosen it, so that its failure is an error.
	required bool
}

// keychain takes keys from the first source that has any, and then keeps to it.
// The library's chain would turn anonymous when a renewal fails, and the denial
// that follows would end a backup that should have waited.
//
// The library calls the methods of credentials.Provider under its own lock.
type keychain struct {
	sources []keySource
	chosen  atomic.Pointer[keySource]
	askedAt time.Time
}

func newKeychain(config s3Config, getenv func(string) string) (*keychain, error) {
	id, secret := getenv("AWS_ACCESS_KEY_ID"), getenv("AWS_SECRET_ACCESS_KEY")
	if (id == "") != (secret == "") {
		return nil, errors.New("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
	}
	if id != "" {
		value := credentials.Value{AccessKeyID: id, SecretAccessKey: secret, SessionToken: getenv("AWS_SESSION_TOKEN"), SignerType: credentials.SignatureV4}
		return &keychain{sources: []keySource{{name: "AWS_ACCESS_KEY_ID", provider: &credentials.Static{Value: value}}}}, nil
	}
	profile := getenv("AWS_PROFILE")
	k := &keychain{sources: []keySource{{
		name:     fmt.Sprintf("the AWS profile %q", cmp.Or(profile, "default")),
		provider: sharedFiles{&credentials.FileAWSCredentials{Profile: profile}},
		required: profile != "",
	}}}
	// Roles are AWS's own: with another endpoint no metadata address is ever contacted.
	if config.endpoint != "" {
		return k, nil
	}
	assigned := getenv("AWS_WEB_IDENTITY_TOKEN_FILE")+getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")+getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
	if assigned || !strings.EqualFold(getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		client := &http.Client{Timeout: roleTimeout, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
		k.sources = append(k.sources, keySource{name: "the AWS role", provider: &credentials.IAM{Client: client, Region: config.region}, required: assigned})
	}
	return k, nil
}

func (k *keychain) Retrieve() (credentials.Value, error) { return k.RetrieveWithCredContext(nil) }

func (k *keychain) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	sources, chosen := k.sources, k.chosen.Load()
	if chosen != nil {
		sources = []keySource{*chosen}
	}
	for _, source := range sources {
		value, err := source.provider.RetrieveWithCredContext(cc)
		if err == nil && value.AccessKeyID != "" {
			k.chosen.Store(&source)
			k.askedAt = time.Now()
			return value, nil
		}
		if chosen == nil && !source.required {
			continue
		}
		err = fmt.Errorf("get credentials from %s: %w", source.name, cmp.Or(err, errors.New("it has no keys")))
		if _, isFile := source.provider.(sharedFiles); isFile && chosen == nil {
			err = permanentError{err}
		}
		return credentials.Value{}, err
	}
	k.askedAt = time.Now()
	return credentials.Value{SignerType: credentials.SignatureAnonymous}, nil
}

func (k *keychain) IsExpired() bool {
	chosen := k.chosen.Load()
	return time.Since(k.askedAt) >= keysInterval && (chosen == nil || chosen.provider.IsExpired())
}

// renewable reports whether expired keys can be replaced while the process runs.
func (k *keychain) renewable() bool {
	_, fixed := k.sources[0].provider.(*credentials.Static)
	return !fixed
}

// describe says whose keys a request carried.
func (k *keychain) describe() string {
	if chosen := k.chosen.Load(); chosen != nil {
		return "the credentials came from " + chosen.name
	}
	return "no credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
}

// sharedFiles reads ~/.aws/credentials and ~/.aws/config.
type sharedFiles struct{ credentials.Provider }

// RetrieveWithCredContext drops the detail of a parser's error, which quotes a line of the file.
func (f sharedFiles) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := f.Provider.RetrieveWithCredContext(cc)
	if _, isPath := errors.AsType[*fs.PathError](err); err != nil && !isPath {
		summary, _, _ := strings.Cut(err.Error(), ": ")
		err = errors.New(summary)
	}
	return value, err
}
