package objectstore

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// fakeBucket returns a store whose server is handler, for answers that SeaweedFS never gives.
func fakeBucket(t *testing.T, handler http.HandlerFunc) *bucket {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return openWith(t, "s3://pond?region=here&endpoint="+server.URL).(*bucket)
}

func TestAnswersAreSortedIntoPermanentAndPassing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status    int
		code      string
		permanent bool
	}{
		{301, "PermanentRedirect", true}, {400, "ExpiredToken", true}, {403, "AccessDenied", true}, {501, "NotImplemented", true},
		{400, "RequestTimeout", false}, {400, "BadDigest", false}, {429, "TooMany", false}, {503, "SlowDown", false}, {507, "Full", false},
	} {
		t.Run(c.code, func(t *testing.T) {
			t.Parallel()
			err := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, "<Error><Code>"+c.code+"</Code></Error>", c.status)
			}).Put(t.Context(), "x")
			if text := fmt.Sprint(c.status, " ", c.code); c.permanent {
				wantPermanent(t, err, nil, text)
			} else {
				wantPassing(t, err, text)
			}
		})
	}
}

func TestStalledServerIsNoticed(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	defer close(release)
	s := fakeBucket(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/pond/midway" {
			w.Header().Set("Content-Length", "10")
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
		}
		<-release
	})
	s.transport.stall = 100 * time.Millisecond
	wantPassing(t, s.Put(t.Context(), "x", make([]byte, 16<<20)), "stalled")
	_, err := s.Get(t.Context(), "midway", 10)
	wantPassing(t, err, "stalled")
	_, err = collect(t.Context(), s, "runs/", "")
	wantPassing(t, err, "stalled")
}

func TestTricklingServerIsCutOff(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, r *http.Request) {
		for ticks := time.Tick(time.Millisecond); r.Context().Err() == nil; <-ticks {
			fmt.Fprint(w, ".")
			w.(http.Flusher).Flush()
		}
	})
	s.transport.overall = 100 * time.Millisecond
	_, err := s.Get(t.Context(), "x", 1<<20)
	wantPassing(t, err, "has taken over")
}

func TestGetWithoutALengthKeepsToItsLimit(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		fmt.Fprint(w, "12345")
	})
	wantObject(t, s, "x", []byte("12345"))
	_, err := s.Get(t.Context(), "x", 5)
	testkit.Must(t, err)
	_, err = s.Get(t.Context(), "x", 4)
	wantPermanent(t, err, ErrTooLarge, "4 bytes")
}

func TestIgnoredRangeIsNotTakenForData(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "12345") })
	wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 2), 1), nil, "does not honor ranges")
	wantPermanent(t, s.ReadAt(t.Context(), "x", make([]byte, 6), 0), io.ErrUnexpectedEOF, "too short")
}

func TestListSkipsFolderKeysAndRefusesDisorder(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<ListBucketResult>")
		for _, key := range []string{"runs/", "runs/2", "runs/1"} {
			fmt.Fprintf(w, "<Contents><Key>%s</Key></Contents>", key)
		}
		fmt.Fprint(w, "</ListBucketResult>")
	})
	names, err := collect(t.Context(), s, "runs/", "")
	wantPermanent(t, err, nil, "does not list in order")
	if len(names) != 1 || names[0] != "runs/2" {
		t.Errorf("got %q before the error", names)
	}
}

func TestListingThatIsCutShortIsAnError(t *testing.T) {
	t.Parallel()
	s := fakeBucket(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>")
	})
	_, err := collect(t.Context(), s, "runs/", "")
	wantPermanent(t, err, nil, "cut a listing short")
}

func TestRequestsFollowTheBucketToItsRegion(t *testing.T) {
	t.Parallel()
	var strays atomic.Int64
	s := fakeBucket(t, func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !strings.Contains(r.Header.Get("Authorization"), "/there/s3/") || string(body) != "body" {
			strays.Add(1)
			w.Header().Set("X-Amz-Bucket-Region", "there")
			http.Error(w, "<Error><Code>PermanentRedirect</Code></Error>", http.StatusMovedPermanently)
		}
	})
	for range 3 {
		testkit.Must(t, s.Put(t.Context(), "x", []byte("body")))
	}
	if got := strays.Load(); got != 1 {
		t.Errorf("%d requests went to the wrong region, want 1", got)
	}
}

func TestRequestsShareAConnectionAndHashABodyOnce(t *testing.T) {
	t.Parallel()
	data := pattern(1, 4<<20)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch h := r.Header; r.Method {
		case http.MethodPut:
			if h.Get("X-Amz-Content-Sha256") != "UNSIGNED-PAYLOAD" || h.Get("X-Amz-Checksum-Crc32c") == "" || h.Get("Content-Md5")+h.Get("Expect") != "" {
				t.Errorf("a put has the headers %v", h)
			}
			_, _ = io.Copy(io.Discard, r.Body)
		case http.MethodGet:
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(string(data)))
		default:
			http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		}
	}))
	var connections atomic.Int64
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	s := openWith(t, "s3://pond?endpoint="+server.URL, WithCRC32C())
	const rounds = 10
	for range rounds {
		testkit.Must(t, s.Put(t.Context(), "x", data))
		testkit.Must(t, s.ReadAt(t.Context(), "x", make([]byte, 1<<20), 5))
		testkit.Must(t, s.Delete(t.Context(), "x"))
	}
	// On a busy machine net/http gives up a connection now and then.
	if got := connections.Load(); got > rounds/2 {
		t.Errorf("%d requests took %d connections", 3*rounds, got)
	}
}
