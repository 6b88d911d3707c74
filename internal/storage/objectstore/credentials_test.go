package objectstore

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// TestMain keeps every test from the AWS settings of whoever runs it, and from the metadata service.
func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "s",
	} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

// fakeAWS is S3, STS and a container's credentials service, on one loopback port. It has one
// object, which holds the key and the region that the request for it was signed with.
type fakeAWS struct {
	url, configFile string
	rolesDown       atomic.Bool
}

var scopePattern = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

func (f *fakeAWS) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Keys that end so soon are asked for before each request.
	soon := time.Now().Add(renewEarly / 2).UTC().Format(time.RFC3339)
	switch scope := scopePattern.FindStringSubmatch(r.Header.Get("Authorization")); {
	case r.URL.Path == "/container" && f.rolesDown.Load():
		http.Error(w, `{"code": "NoSuchKey", "message": "no role today"}`, http.StatusNotFound)
	case r.URL.Path == "/container":
		fmt.Fprintf(w, `{"AccessKeyId": "container", "SecretAccessKey": "s", "Token": "t", "Expiration": %q}`, soon)
	case r.Method == http.MethodPost:
		fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%[1]s</AccessKeyId><SecretAccessKey>s</SecretAccessKey>`+
			`<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, r.FormValue("Action"), soon)
	case scope == nil:
		fmt.Fprint(w, "anonymous")
	case scope[1] == "expired":
		http.Error(w, "<Error><Code>ExpiredToken</Code></Error>", http.StatusBadRequest)
	default:
		fmt.Fprint(w, scope[1], " ", scope[2])
	}
}

// startAWS leaves the process with no keys but those of config and env, in which URL stands for the server and FILE for a file.
func startAWS(t *testing.T, config string, env ...string) *fakeAWS {
	t.Helper()
	f := &fakeAWS{configFile: filepath.Join(t.TempDir(), "config")}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.url = server.URL
	f.configure(t, config)
	for _, pair := range append([]string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=", "AWS_CONFIG_FILE=FILE", "AWS_ENDPOINT_URL_STS=URL"}, env...) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, strings.NewReplacer("URL", f.url, "FILE", f.configFile).Replace(value))
	}
	return f
}

func (f *fakeAWS) configure(t *testing.T, config string) {
	t.Helper()
	testkit.Must(t, os.WriteFile(f.configFile, []byte(strings.ReplaceAll(config, "URL", f.url)), 0o600))
}

func (f *fakeAWS) open(t *testing.T) Store { return openWith(t, "s3://pond?endpoint="+f.url) }

const profiles = `[default]
aws_access_key_id = file
aws_secret_access_key = s
[profile other]
aws_access_key_id = profile
aws_secret_access_key = s
region = its-own
endpoint_url = URL
[profile assumed]
role_arn = arn:aws:iam::123456789012:role/backup
source_profile = default
`

func TestKeysComeFromTheSDKsChain(t *testing.T) {
	for _, c := range []struct {
		want, config string
		env          []string
	}{
		{"variable us-east-1", profiles, []string{"AWS_ACCESS_KEY_ID=variable", "AWS_SECRET_ACCESS_KEY=s"}},
		{"profile its-own", profiles, []string{"AWS_PROFILE=other"}},
		{"profile set", profiles, []string{"AWS_PROFILE=other", "AWS_REGION=set"}},
		{"file us-east-1", profiles, nil},
		{"AssumeRole us-east-1", profiles, []string{"AWS_PROFILE=assumed"}},
		{"AssumeRoleWithWebIdentity us-east-1", "#", []string{"AWS_WEB_IDENTITY_TOKEN_FILE=FILE", "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/pod"}},
		{"container us-east-1", "", []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=URL/container"}},
		{"anonymous", "", nil},
	} {
		t.Run(c.want, func(t *testing.T) {
			wantObject(t, startAWS(t, c.config, c.env...).open(t), "x", []byte(c.want))
		})
	}
}

func TestProfileNamesTheEndpoint(t *testing.T) {
	f := startAWS(t, profiles, "AWS_PROFILE=other")
	s := openWith(t, "s3://pond")
	// Checked first, or a mistake would send the request to AWS.
	if got := s.(*bucket).client.Options().BaseEndpoint; got == nil || *got != f.url {
		t.Fatalf("the endpoint is %v", got)
	}
	wantObject(t, s, "x", []byte("profile its-own"))
}

func TestFailedRenewalIsWorthAnotherTry(t *testing.T) {
	f := startAWS(t, "", "AWS_CONTAINER_CREDENTIALS_FULL_URI=URL/container")
	s := f.open(t)
	wantObject(t, s, "x", []byte("container us-east-1"))
	f.rolesDown.Store(true)
	_, err := s.Get(t.Context(), "x", 100)
	wantPassing(t, err, "no role today")
	f.rolesDown.Store(false)
	wantObject(t, s, "x", []byte("container us-east-1"))
}

func TestKeysThatAreReplacedInTheirFileAreUsed(t *testing.T) {
	f := startAWS(t, strings.Replace(profiles, "= file", "= expired", 1))
	s := f.open(t)
	_, err := s.Get(t.Context(), "x", 100)
	wantPassing(t, err, f.configFile)
	f.configure(t, profiles)
	wantObject(t, s, "x", []byte("file us-east-1"))
}

func TestUnusableKeysAreRefusedWithoutTheirSecrets(t *testing.T) {
	for want, env := range map[string]string{"mine": "AWS_PROFILE=mine", "AWS_SECRET_ACCESS_KEY": "AWS_ACCESS_KEY_ID=hunter2"} {
		t.Run(want, func(t *testing.T) {
			f := startAWS(t, profiles+"hunter2\n", env)
			_, err := Open("s3://pond?endpoint=" + f.url)
			wantPermanent(t, err, nil, want)
			if strings.Contains(fmt.Sprint(err), "hunter2") {
				t.Errorf("%v holds a secret", err)
			}
		})
	}
}

func TestLackOfKeysSaysWhatToSet(t *testing.T) {
	startAWS(t, "")
	loaded, err := loadAWS("")
	testkit.Must(t, err)
	_, err = signerFor(loaded, false).keys(t.Context())
	wantPassing(t, err, "set AWS_ACCESS_KEY_ID")
}

func TestServerIsTrustedByTheCABundle(t *testing.T) {
	server := httptest.NewTLSServer(&fakeAWS{})
	t.Cleanup(server.Close)
	_, err := openWith(t, "s3://pond?endpoint="+server.URL).Get(t.Context(), "x", 100)
	wantPermanent(t, err, nil, "certificate")
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	testkit.Must(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	wantObject(t, openWith(t, "s3://pond?endpoint="+server.URL), "x", []byte("id us-east-1"))
}
