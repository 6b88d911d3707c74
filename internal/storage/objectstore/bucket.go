package objectstore

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	awsEndpoint = "s3.amazonaws.com"
	// maxAttempts covers a connection that died while idle. Longer trouble is for the caller to wait out.
	maxAttempts = 2
)

// bucket keeps objects under a prefix of an S3 bucket.
type bucket struct {
	config    s3Config
	client    *minio.Core
	transport *watchedTransport
	keys      *keychain
}

func newBucket(config s3Config, getenv func(string) string) (Store, error) {
	b := &bucket{config: config, transport: newWatchedTransport()}
	var err error
	if b.keys, err = newKeychain(config, getenv); err != nil {
		return nil, err
	}
	b.client, err = minio.NewCore(cmp.Or(config.endpoint, awsEndpoint), &minio.Options{
		Creds:      credentials.New(b.keys),
		Secure:     !config.plainHTTP,
		Region:     config.region,
		Transport:  b.transport,
		MaxRetries: maxAttempts,
	})
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (b *bucket) String() string { return b.config.url }

func (b *bucket) Close() { b.transport.inner.CloseIdleConnections() }

func (b *bucket) Put(ctx context.Context, name string, parts ...[]byte) error {
	if err := admit(ctx, name, 0); err != nil {
		return failed("write", name, b, err)
	}
	// Content-MD5 is the one checksum that all servers verify. It is signed, so the body need not be.
	digest := md5.New()
	for _, part := range parts {
		digest.Write(part)
	}
	size := totalBytes(parts)
	_, err := b.client.PutObject(ctx, b.config.bucket, b.config.prefix+name, io.NewSectionReader(joined(parts), 0, size), size,
		base64.StdEncoding.EncodeToString(digest.Sum(nil)), "", minio.PutObjectOptions{DisableContentSha256: true})
	return failed("write", name, b, b.explain(ctx, err))
}

func (b *bucket) Get(ctx context.Context, name string, maxBytes int) ([]byte, error) {
	data, err := b.get(ctx, name, maxBytes)
	if err != nil {
		return nil, failed("read", name, b, b.explainRead(ctx, err))
	}
	return data, nil
}

func (b *bucket) get(ctx context.Context, name string, maxBytes int) ([]byte, error) {
	if err := admit(ctx, name, 0); err != nil {
		return nil, err
	}
	body, info, _, err := b.client.GetObject(ctx, b.config.bucket, b.config.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, err
	}
	defer body.Close()
	if info.Size > int64(maxBytes) {
		return nil, tooLarge(maxBytes)
	}
	if info.Size >= 0 {
		data := make([]byte, info.Size)
		_, err = io.ReadFull(body, data)
		return data, err
	}
	// A proxy has dropped the length.
	data, err := io.ReadAll(io.LimitReader(body, int64(maxBytes)))
	if err != nil {
		return nil, err
	}
	if _, err = io.CopyN(io.Discard, body, 1); errors.Is(err, io.EOF) {
		return data, nil
	}
	return nil, cmp.Or(err, tooLarge(maxBytes))
}

func (b *bucket) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	err := b.explainRead(ctx, b.readAt(ctx, name, into, offset))
	if len(into) == 0 && errors.Is(err, errTooShort) {
		return nil
	}
	return failed("read", name, b, err)
}

func (b *bucket) readAt(ctx context.Context, name string, into []byte, offset int64) error {
	if err := admit(ctx, name, offset); err != nil {
		return err
	}
	// A range cannot be empty.
	last := offset + int64(max(len(into), 1)) - 1
	if last < offset {
		return errTooShort
	}
	var options minio.GetObjectOptions
	options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, last))
	body, info, header, err := b.client.GetObject(ctx, b.config.bucket, b.config.prefix+name, options)
	if err != nil {
		return err
	}
	defer body.Close()
	// The last byte sent, of a range or of the whole object. Only headers can tell a short object from a cut connection.
	first, sent := int64(0), info.Size-1
	if text := header.Get("Content-Range"); text != "" {
		if _, err := fmt.Sscanf(text, "bytes %d-%d/", &first, &sent); err != nil {
			return permanentf("the server sent the malformed range %q", text)
		}
	} else if info.Size < 0 {
		sent = last
	}
	switch {
	case sent < last:
		return errTooShort
	case first != offset:
		return permanentf("the server does not honor ranges: asked from byte %d, it sent from byte %d", offset, first)
	}
	_, err = io.ReadFull(body, into)
	return err
}

func (b *bucket) List(ctx context.Context, prefix, after string) iter.Seq2[string, error] {
	return listing(b, prefix, func(emit func(string) bool) error {
		if whollyBefore(prefix, after) {
			return ctx.Err()
		}
		options := minio.ListObjectsOptions{Prefix: b.config.prefix + prefix, Recursive: true, FetchOwner: new(false)}
		if after > prefix {
			options.StartAfter = b.config.prefix + startBefore(after)
		}
		previous := ""
		for object := range b.client.ListObjectsIter(ctx, b.config.bucket, options) {
			if object.Err != nil {
				return b.explain(ctx, object.Err)
			}
			// Consoles and gateways add keys that stand for folders.
			name := strings.TrimPrefix(object.Key, b.config.prefix)
			if !validName(name) || name <= after {
				continue
			}
			if name <= previous {
				return permanentf("the server does not list in order: %q came after %q", name, previous)
			}
			previous = name
			if !emit(name) {
				return nil
			}
		}
		// The library ends a cancelled listing as if it were complete.
		return ctx.Err()
	})
}

// startBefore returns a position at or just before after. SeaweedFS, asked to
// start after "a", skips "a/b" too, so the server never gets a folder's bare name.
func startBefore(after string) string {
	if strings.HasSuffix(after, "/") {
		return after
	}
	return after[:len(after)-1]
}

// passingCodes come with a status that blames the client, yet the same request may succeed later.
var passingCodes = []string{
	"BadDigest", "InvalidDigest", "IncompleteBody", "RequestTimeout", "RequestTimeTooSkewed", "OperationAborted",
	"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "RequestThrottled",
}

// explainRead is explain for a request that reads an object.
func (b *bucket) explainRead(ctx context.Context, err error) error {
	response, _ := errors.AsType[minio.ErrorResponse](err)
	switch {
	case response.Code == minio.NoSuchKey:
		return errMissing
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return errTooShort
	}
	return b.explain(ctx, err)
}

// explain words an error of the library, and marks it if it is permanent.
func (b *bucket) explain(ctx context.Context, err error) error {
	if err == nil || Permanent(err) {
		return err
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if response, ok := errors.AsType[minio.ErrorResponse](err); ok {
		return b.explainResponse(response)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok || errors.Is(err, http.ErrSchemeMismatch) {
		return permanentError{err}
	}
	// Not wrapped: a cut connection must not pass for a short object, nor a missing token file for a missing object.
	return errors.New(err.Error())
}

func (b *bucket) explainResponse(response minio.ErrorResponse) error {
	if response.Code == minio.NoSuchBucket {
		return permanentf("the bucket %q does not exist", b.config.bucket)
	}
	status := response.StatusCode
	err := fmt.Errorf("the server answered %d %s: %s", status, response.Code, response.Error())
	if status == http.StatusForbidden || status == http.StatusUnauthorized {
		err = fmt.Errorf("%w (%s)", err, b.keys.describe())
	}
	if b.config.region != "" && response.Region != "" && response.Region != b.config.region {
		err = fmt.Errorf("%w (the bucket is in region %s, not %s)", err, response.Region, b.config.region)
	}
	switch {
	case response.Code == "ExpiredToken" && b.keys.renewable(),
		slices.Contains(passingCodes, response.Code),
		status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status == http.StatusTemporaryRedirect:
		return err
	case status >= 300 && status < 499, status == http.StatusNotImplemented:
		return permanentError{err}
	}
	return err
}

// joined reads parts as one run of bytes, without copying them together.
type joined [][]byte

func (j joined) ReadAt(into []byte, offset int64) (int, error) {
	n := 0
	for _, part := range j {
		skip := min(offset, int64(len(part)))
		offset -= skip
		n += copy(into[n:], part[skip:])
		if n == len(into) {
			return n, nil
		}
	}
	return n, io.EOF
}

func totalBytes(parts [][]byte) int64 {
	var total int64
	for _, part := range parts {
		total += int64(len(part))
	}
	return total
}
