package objectstore

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/millpond-log/millpond/internal/testkit"
)

// fakeRole is a container's credentials service.
type fakeRole struct {
	calls  atomic.Int64
	broken atomic.Bool
}

// isolateAWS replaces the process's AWS settings, which the library reads for
// itself, with a shared file and a role whose keys come from loopback.
func isolateAWS(t *testing.T, sharedFile string) *fakeRole {
	t.Helper()
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	if sharedFile != "" {
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(dir, "keys"))
		testkit.Must(t, os.WriteFile(filepath.Join(dir, "keys"), []byte(sharedFile), 0o600))
	}
	role := &fakeRole{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		role.calls.Add(1)
		if role.broken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, `{"AccessKeyId": "role", "SecretAccessKey": "s", "Expiration": %q}`, time.Now().Add(time.Hour).Format(time.RFC3339))
	}))
	t.Cleanup(server.Close)
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", server.URL)
	return role
}

const twoProfiles = `[default]
aws_access_key_id = file
aws_secret_access_key = s
[other]
aws_access_key_id = profile
aws_secret_access_key = s
`

func TestKeysComeFromTheFirstSourceThatHasAny(t *testing.T) {
	for _, c := range []struct {
		want, file, endpoint string
		env                  map[string]string
		roleCalls            int64
	}{
		{want: "variable", file: twoProfiles, env: map[string]string{"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "s"}},
		{want: "profile", file: twoProfiles, env: map[string]string{"AWS_PROFILE": "other"}},
		{want: "file", file: twoProfiles},
		{want: "role", roleCalls: 1},
		{want: "", endpoint: "127.0.0.1:1"},
	} {
		t.Run("key="+c.want, func(t *testing.T) {
			role := isolateAWS(t, c.file)
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			keys, err := newKeychain(s3Config{endpoint: c.endpoint}, os.Getenv)
			testkit.Must(t, err)
			got, err := credentials.New(keys).GetWithContext(nil)
			testkit.Must(t, err)
			if got.AccessKeyID != c.want || got.SignerType.IsAnonymous() != (c.want == "") || role.calls.Load() != c.roleCalls {
				t.Errorf("got the key %q (%v) after %d calls to the role", got.AccessKeyID, got.SignerType, role.calls.Load())
			}
		})
	}
}

func TestFailedRenewalDoesNotTurnAnonymous(t *testing.T) {
	role := isolateAWS(t, "")
	keys, err := newKeychain(s3Config{}, os.Getenv)
	testkit.Must(t, err)
	keys.sources[1].required = false // As an instance's role is.
	_, err = keys.Retrieve()
	testkit.Must(t, err)
	role.broken.Store(true)
	_, err = keys.Retrieve()
	wantPassing(t, err, "get credentials from the AWS role")
}

func TestUnusableKeysAreRefusedWithoutTheirSecrets(t *testing.T) {
	for file, want := range map[string]string{twoProfiles: "does not exist", "[mine]\nhunter2\n": "delimiter not found"} {
		isolateAWS(t, file)
		t.Setenv("AWS_PROFILE", "mine")
		keys, err := newKeychain(s3Config{}, os.Getenv)
		testkit.Must(t, err)
		_, err = keys.Retrieve()
		wantPermanent(t, err, nil, want)
		if text := fmt.Sprint(err); strings.Contains(text, "hunter2") || !strings.Contains(text, `profile "mine"`) {
			t.Errorf("got %v, want the profile's name and no secret", err)
		}
	}
	_, err := newKeychain(s3Config{}, lookup([]string{"AWS_ACCESS_KEY_ID=alone"}))
	if err == nil || !strings.Contains(err.Error(), "AWS_SECRET_ACCESS_KEY") {
		t.Errorf("got %v for a key without its secret", err)
	}
}
