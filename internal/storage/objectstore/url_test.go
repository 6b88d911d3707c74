package objectstore

import (
	"os"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestPathsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	cwd, err := os.Getwd()
	testkit.Must(t, err)
	home, err := os.UserHomeDir()
	testkit.Must(t, err)
	for url, want := range map[string]string{
		"file:///var/backup":          "/var/backup",
		"FILE:/var/backup/":           "/var/backup",
		"file://localhost/var/backup": "/var/backup",
		"file://relative/path":        cwd + "/relative/path",
		"file://./here":               cwd + "/here",
		"file:rel":                    cwd + "/rel",
		"file://~/backup":             home + "/backup",
		"file:///my backups/#1":       "/my backups/#1",
		"file:///my%20backups%3F":     "/my backups?",
		"file:///100%":                "/100%",
		"file:///100%data":            "/100%data",
		"file:///home/a@b/12:30":      "/home/a@b/12:30",
		"/var//backup/":               "/var/backup",
		"/my%20backups?":              "/my%20backups?",
		"backup-12:30":                cwd + "/backup-12:30",
		"~/backup":                    home + "/backup",
		".":                           cwd,
	} {
		s := openWith(t, url)
		if got := s.(*directory).root; got != want || s.String() != url {
			t.Errorf("%s is at %s and prints as %s, want it at %s", url, got, s, want)
		}
	}
}

func TestS3URLsComeBeforeVariables(t *testing.T) {
	t.Parallel()
	general := []string{"AWS_ENDPOINT_URL=https://general.test", "AWS_DEFAULT_REGION=general"}
	specific := append([]string{"AWS_ENDPOINT_URL_S3=http://specific.test:9000/", "AWS_REGION=specific"}, general...)
	for _, c := range []struct {
		env  []string
		want s3Config
	}{
		{nil, s3Config{url: "s3://pond", bucket: "pond"}},
		{nil, s3Config{url: "s3://pond/", bucket: "pond"}},
		{nil, s3Config{url: "s3://pond//a%20b/c d/", bucket: "pond", prefix: "a b/c d/"}},
		{general, s3Config{url: "s3://pond/a", bucket: "pond", prefix: "a/", endpoint: "https://general.test", region: "general"}},
		{specific, s3Config{url: "s3://pond", bucket: "pond", endpoint: "http://specific.test:9000", region: "specific"}},
		{specific, s3Config{url: "s3://pond?endpoint=https://[::1]:1&region=own", bucket: "pond", endpoint: "https://[::1]:1", region: "own"}},
	} {
		got, err := parseS3(strings.TrimPrefix(c.want.url, "s3:"), lookup(c.env))
		testkit.Must(t, err)
		if got != c.want {
			t.Errorf("got %+v, want %+v", got, c.want)
		}
	}
}

func TestBadURLsAreRefusedWithoutTheirSecrets(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"":                                          "the path is empty",
		"file://":                                   "the path is empty",
		"file:///x?key=hunter2":                     "takes no parameters",
		"file://me:hunter2@host/x":                  "must not hold credentials",
		"gs://me:hunter2@pond/x":                    `unknown scheme "gs"`,
		"host:/var/backup":                          `unknown scheme "host"`,
		"=s3://me:hunter2@pond":                     "does not start with a scheme",
		"s3:/pond":                                  "s3://bucket/prefix",
		"s3://":                                     "3 to 63 letters",
		"s3://hunter2!/x":                           "3 to 63 letters",
		"s3://localhost:9000/pond":                  "starts with the bucket",
		"s3://pond/a/../b":                          `".." segment`,
		"s3://hunter2@pond":                         "must not hold credentials",
		"s3://me:hunter2/more@pond/x":               "must not hold credentials",
		"s3://pond?secret_key=hunter2":              `unknown parameter "secret_key"`,
		"s3://pond?hunter2":                         "unknown parameter",
		"s3://pond?key=%hunter2":                    "malformed",
		"s3://pond?endpoint=":                       "exactly one value",
		"s3://pond?region=a&region=b":               "exactly one value",
		"s3://pond?region=a?key=hunter2":            "the region",
		"s3://pond?endpoint=localhost:9000":         "must be http://host:port",
		"s3://pond?endpoint=http://host/hunter2":    "with no path",
		"s3://pond?endpoint=http://host?k=hunter2":  "with no path",
		"s3://pond?endpoint=http://me:hunter2@host": "must not hold credentials",
	} {
		_, err := Open(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q and no secret", url, err, want)
		}
	}
	_, err := Open("gs://pond")
	wantPermanent(t, err, nil, "unknown scheme")
}
