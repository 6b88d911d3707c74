package objectstore

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"iter"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// bucket keeps objects under a prefix of an S3 bucket.
type bucket struct {
	*requester
	options options
}

func newBucket(config s3Config, options options) (Store, error) {
	r, err := newRequester(config)
	if err != nil {
		return nil, err
	}
	return &bucket{r, options}, nil
}

func (b *bucket) String() string { return b.config.url }

func (b *bucket) Close() { b.transport.inner.CloseIdleConnections() }

func (b *bucket) key(name string) *string { return new(b.config.prefix + name) }

func (b *bucket) Put(ctx context.Context, name string, parts ...[]byte) error {
	if err := admit(ctx, name, 0); err != nil {
		return failed("write", name, b, err)
	}
	size := totalBytes(parts)
	input := s3.PutObjectInput{Bucket: &b.config.bucket, Key: b.key(name), ContentLength: &size}
	if b.options.crc32c {
		input.ChecksumCRC32C = digest(crc32.New(crc32.MakeTable(crc32.Castagnoli)), parts)
	} else {
		input.ContentMD5 = digest(md5.New(), parts)
	}
	// The checksum is signed, so the body need not be.
	unsigned := s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
	return failed("write", name, b, b.send(ctx, func(signed func(*s3.Options)) error {
		input.Body = io.NewSectionReader(joined(parts), 0, size)
		_, err := b.client.PutObject(ctx, &input, signed, unsigned)
		return err
	}))
}

func digest(h hash.Hash, parts [][]byte) *string {
	for _, part := range parts {
		h.Write(part)
	}
	return new(base64.StdEncoding.EncodeToString(h.Sum(nil)))
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	if err := admit(ctx, name, 0); err != nil {
		return failed("delete", name, b, err)
	}
	err := b.send(ctx, func(signed func(*s3.Options)) error {
		_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.config.bucket, Key: b.key(name)}, signed)
		return err
	})
	// S3 itself answers 204 for a missing object, but not all servers do.
	if errors.Is(err, errMissing) {
		return nil
	}
	return failed("delete", name, b, err)
}

// read passes an object, or a range of it, to use.
func (b *bucket) read(ctx context.Context, name string, byteRange *string, use func(*s3.GetObjectOutput) error) error {
	return b.send(ctx, func(signed func(*s3.Options)) error {
		object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.config.bucket, Key: b.key(name), Range: byteRange}, signed)
		if err != nil {
			return err
		}
		defer object.Body.Close()
		return use(object)
	})
}

func (b *bucket) Get(ctx context.Context, name string, maxBytes int) ([]byte, error) {
	var data []byte
	err := admit(ctx, name, 0)
	if err == nil {
		err = b.read(ctx, name, nil, func(object *s3.GetObjectOutput) (err error) {
			data, err = readWhole(object, maxBytes)
			return err
		})
	}
	if err != nil {
		return nil, failed("read", name, b, err)
	}
	return data, nil
}

func readWhole(object *s3.GetObjectOutput, maxBytes int) ([]byte, error) {
	if size := object.ContentLength; size != nil {
		if *size > int64(maxBytes) {
			return nil, tooLarge(maxBytes)
		}
		data := make([]byte, max(*size, 0))
		_, err := io.ReadFull(object.Body, data)
		return data, err
	}
	// A proxy has dropped the length.
	data, err := io.ReadAll(io.LimitReader(object.Body, int64(maxBytes)))
	if err != nil {
		return nil, err
	}
	if _, err = io.CopyN(io.Discard, object.Body, 1); errors.Is(err, io.EOF) {
		return data, nil
	}
	return nil, cmp.Or(err, tooLarge(maxBytes))
}

func (b *bucket) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	err := b.readAt(ctx, name, into, offset)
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
	return b.read(ctx, name, new(fmt.Sprintf("bytes=%d-%d", offset, last)), func(object *s3.GetObjectOutput) error {
		// The last byte sent, of a range or of the whole object. Only headers can tell a short object from a cut connection.
		first, sent := int64(0), last
		if text := object.ContentRange; text != nil {
			if _, err := fmt.Sscanf(*text, "bytes %d-%d/", &first, &sent); err != nil {
				return permanentf("the server sent the malformed range %q", *text)
			}
		} else if object.ContentLength != nil {
			sent = *object.ContentLength - 1
		}
		switch {
		case sent < last:
			return errTooShort
		case first != offset:
			return permanentf("the server does not honor ranges: asked from byte %d, it sent from byte %d", offset, first)
		}
		_, err := io.ReadFull(object.Body, into)
		return err
	})
}

func (b *bucket) List(ctx context.Context, prefix, after string) iter.Seq2[string, error] {
	return listing(b, prefix, func(emit func(string) bool) error {
		if whollyBefore(prefix, after) {
			return ctx.Err()
		}
		input := s3.ListObjectsV2Input{Bucket: &b.config.bucket, Prefix: b.key(prefix)}
		if after > prefix {
			input.StartAfter = b.key(startBefore(after))
		}
		previous := ""
		for {
			var page *s3.ListObjectsV2Output
			err := b.send(ctx, func(signed func(*s3.Options)) (err error) {
				page, err = b.client.ListObjectsV2(ctx, &input, signed)
				return err
			})
			if err != nil {
				return err
			}
			for _, object := range page.Contents {
				// Consoles and gateways add keys that stand for folders.
				name := strings.TrimPrefix(aws.ToString(object.Key), b.config.prefix)
				if !validName(name) || name <= after {
					continue
				}
				if name <= previous {
					return permanentf("the server does not list in order: %q came after %q", name, previous)
				}
				previous = name
				if err := ctx.Err(); err != nil || !emit(name) {
					return err
				}
			}
			// The SDK's paginator would end such a listing as if it were complete.
			switch next := aws.ToString(page.NextContinuationToken); {
			case !aws.ToBool(page.IsTruncated):
				return nil
			case next == "" || next == aws.ToString(input.ContinuationToken):
				return permanentf("the server cut a listing short, and did not say where it goes on")
			}
			input.ContinuationToken = page.NextContinuationToken
		}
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
