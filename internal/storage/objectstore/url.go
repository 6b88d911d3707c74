package objectstore

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// A URL that is refused may hold a secret anywhere, so these errors quote only
// what has the shape of a scheme or of a parameter's name.
var (
	schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*):`)
	keyPattern    = regexp.MustCompile(`^[A-Za-z_-]{1,24}$`)
	regionPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
	// bucketPattern allows the capitals and underscores of old buckets, and of other servers.
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$`)

	errCredentialsInURL = errors.New("a URL must not hold credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
)

const urlForms = "use a path, file:///path or s3://bucket/prefix"

// An Option changes how a store works.
type Option func(*options)

type options struct{ crc32c bool }

// WithCRC32C sends each upload to a bucket with its CRC-32C. The default is MD5, which takes far more CPU, but which every
// server verifies. AWS verifies CRC-32C too, and SeaweedFS does not, so this is for callers that read back what they wrote.
func WithCRC32C() Option { return func(o *options) { o.crc32c = true } }

// Open returns the store at a plain path, a file: URL or s3://bucket/prefix?endpoint=URL&region=NAME.
// For a bucket it reads AWS's variables and shared files. It does not touch the store, and its errors are permanent.
func Open(url string, with ...Option) (Store, error) {
	var chosen options
	for _, option := range with {
		option(&chosen)
	}
	s, err := open(url, chosen)
	if err != nil {
		return nil, permanentError{err}
	}
	return s, nil
}

func open(text string, chosen options) (Store, error) {
	var scheme, rest string
	if match := schemePattern.FindStringSubmatch(text); match != nil {
		scheme, rest = strings.ToLower(match[1]), text[len(match[0]):]
	}
	switch {
	case scheme == "s3":
		config, err := parseS3(rest, os.Getenv)
		if err != nil {
			return nil, err
		}
		return newBucket(config, chosen)
	case scheme == "file":
		path, err := parseFile(rest)
		if err != nil {
			return nil, err
		}
		return openPath(text, path)
	case strings.HasPrefix(rest, "/"):
		return nil, fmt.Errorf("unknown scheme %q; %s", scheme, urlForms)
	case strings.Contains(text, "://"):
		return nil, errors.New("the URL does not start with a scheme; " + urlForms)
	}
	return openPath(text, text)
}

// parseFile takes what follows "file:". What would be a host starts a relative path.
func parseFile(rest string) (string, error) {
	path, hasHost := strings.CutPrefix(rest, "//")
	host, _, _ := strings.Cut(path, "/")
	switch {
	case hasHost && holdsCredentials(path):
		return "", errCredentialsInURL
	case strings.Contains(path, "?"):
		return "", errors.New("a file: URL takes no parameters; write a question mark in a name as %3F")
	case hasHost && host == "localhost":
		path = path[len(host):]
	}
	return unescape(path), nil
}

func openPath(text, path string) (Store, error) {
	if path == "" {
		return nil, errors.New("the path is empty; " + urlForms)
	}
	// A shell leaves the tilde alone in file://~/x and in --flag=~/x.
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, err
		}
		path = home + path[1:]
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	return newDirectory(vfs.OS, root, text), nil
}

// holdsCredentials allows for the slashes that secret keys have.
func holdsCredentials(afterSlashes string) bool {
	host, _, _ := strings.Cut(afterSlashes, "/")
	return strings.Contains(host, "@") || strings.Contains(host, ":") && strings.Contains(afterSlashes, "@")
}

// unescape decodes a path that is percent-encoded text, and leaves one such as "100%done" as it is.
func unescape(path string) string {
	decoded, err := url.PathUnescape(path)
	if err != nil || !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl) {
		return path
	}
	return decoded
}

type s3Config struct {
	url    string
	bucket string
	// prefix is empty or ends in "/".
	prefix string
	// endpoint is a URL with no path. It and region are empty if they are left to the profile.
	endpoint string
	region   string
}

// parseS3 takes what follows "s3:".
func parseS3(rest string, getenv func(string) string) (s3Config, error) {
	config := s3Config{url: "s3:" + rest}
	rest, ok := strings.CutPrefix(rest, "//")
	if !ok {
		return config, errors.New("an S3 URL has the form s3://bucket/prefix")
	}
	if holdsCredentials(rest) {
		return config, errCredentialsInURL
	}
	path, query, _ := strings.Cut(rest, "?")
	if err := config.setPath(path); err != nil {
		return config, err
	}
	values, err := parseQuery(query)
	if err != nil {
		return config, err
	}
	config.region = cmp.Or(values.Get("region"), getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"))
	if config.region != "" && !regionPattern.MatchString(config.region) {
		return config, errors.New("the region (?region=, AWS_REGION or AWS_DEFAULT_REGION) is not a name such as eu-west-1")
	}
	if endpoint := cmp.Or(values.Get("endpoint"), getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL")); endpoint != "" {
		err = config.setEndpoint(endpoint)
	}
	return config, err
}

func (c *s3Config) setPath(path string) error {
	bucket, prefix, _ := strings.Cut(path, "/")
	if strings.Contains(bucket, ":") {
		return errors.New("an S3 URL starts with the bucket; name the server as in s3://bucket/prefix?endpoint=http://host:port")
	}
	if !bucketPattern.MatchString(bucket) {
		return errors.New("a bucket's name has 3 to 63 letters, digits, dots and hyphens; an S3 URL has the form s3://bucket/prefix")
	}
	c.bucket = bucket
	for segment := range strings.SplitSeq(unescape(prefix), "/") {
		if segment == "." || segment == ".." {
			return errors.New(`the prefix of an S3 URL must not have a "." or ".." segment`)
		}
		if segment != "" {
			c.prefix += segment + "/"
		}
	}
	return nil
}

func parseQuery(query string) (url.Values, error) {
	const known = "an S3 URL takes only endpoint and region"
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, errors.New("the parameters are malformed; " + known + ", joined by &")
	}
	for key, all := range values {
		switch {
		case !keyPattern.MatchString(key):
			return nil, errors.New("unknown parameter; " + known)
		case key != "endpoint" && key != "region":
			return nil, fmt.Errorf("unknown parameter %q; %s", key, known)
		case len(all) > 1 || all[0] == "":
			// An empty endpoint, from an unset shell variable, must not mean AWS.
			return nil, fmt.Errorf("the parameter %q needs exactly one value", key)
		}
	}
	return values, nil
}

func (c *s3Config) setEndpoint(endpoint string) error {
	if strings.Contains(endpoint, "@") {
		return errCredentialsInURL
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "" {
		return errors.New("the endpoint (?endpoint=, AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL) must be http://host:port or https://host:port, with no path")
	}
	c.endpoint = u.Scheme + "://" + u.Host
	return nil
}
