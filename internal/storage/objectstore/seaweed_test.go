//go:build interop

package objectstore

import (
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/seaweed"
)

func TestSeaweedFS(t *testing.T) {
	seaweed.UseKeys(t)
	server := seaweed.Start(t)
	var prefixes atomic.Int64
	// This one changes the variables, so it ends before the others start.
	t.Run("refusals", func(t *testing.T) { refusals(t, server.URL("refused")) })
	// fresh returns an empty store behind a proxy of its own.
	fresh := func(t *testing.T, with ...Option) (Store, *seaweed.Proxy) {
		proxy := server.Proxy(t)
		return openWith(t, proxy.URL(fmt.Sprint("my tests/", prefixes.Add(1))), with...), proxy
	}
	run := func(name string, test func(*testing.T, Store, *seaweed.Proxy)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, proxy := fresh(t)
			test(t, s, proxy)
		})
	}
	t.Run("contract", func(t *testing.T) {
		t.Parallel()
		runContract(t, func(t *testing.T) Store { return openWith(t, server.URL(fmt.Sprint(prefixes.Add(1)))) })
	})
	t.Run("uploads with CRC-32C", func(t *testing.T) {
		t.Parallel()
		s, _ := fresh(t, WithCRC32C())
		objectIsItsParts(t, s)
	})
	run("full pages", fullPages)
	run("small pages", smallPages)
	run("a failed page is an error", failedPageIsAnError)
	for fault, text := range map[seaweed.Fault]string{seaweed.ServerError: "500", seaweed.CutUpload: "", seaweed.CorruptUpload: "Digest"} {
		run(string(fault), func(t *testing.T, s Store, proxy *seaweed.Proxy) { failedUploadLeavesNothing(t, s, proxy, fault, text) })
	}
	run("a lost answer leaves a whole object", lostAnswerLeavesAWholeObject)
	run("one failure is retried", oneFailureIsRetried)
	run("a cut download is no short object", cutDownloadIsNoShortObject)
}

func fullPages(t *testing.T, s Store, proxy *seaweed.Proxy) {
	var names []string
	for i := range 1100 {
		names = append(names, fmt.Sprintf("log/01/%06d/%012d.data", i/300, i))
	}
	putNames(t, s, names...)
	wantList(t, s, "log/", "", names...)
	wantList(t, s, "log/", names[50], names[51:]...)
	wantList(t, s, "log/", names[950], names[951:]...)
	for _, err := range s.List(t.Context(), "log/", "") {
		testkit.Must(t, err)
		break
	}
	if got, want := proxy.Pages(), 2+2+1+1; got != want {
		t.Errorf("fetched %d pages, want %d", got, want)
	}
}

func smallPages(t *testing.T, s Store, proxy *seaweed.Proxy) {
	putNames(t, s, backupNames...)
	for _, maxKeys := range []int{1, 2, 5} {
		proxy.LimitPages(maxKeys)
		before := proxy.Pages()
		wantList(t, s, "", "", backupNames...)
		if pages := proxy.Pages() - before; pages*maxKeys < len(backupNames) {
			t.Errorf("%d pages of %d held %d names", pages, maxKeys, len(backupNames))
		}
	}
	proxy.LimitPages(2)
	wantListsFromEveryPosition(t, s, backupNames, "log/", "runs/")
}

func failedPageIsAnError(t *testing.T, s Store, proxy *seaweed.Proxy) {
	putNames(t, s, backupNames...)
	proxy.LimitPages(3)
	for _, fault := range []seaweed.Fault{seaweed.ServerError, seaweed.CutDownload} {
		proxy.FailWhen(func(r *http.Request) seaweed.Fault {
			if r.URL.Query().Has("continuation-token") {
				return fault
			}
			return seaweed.None
		})
		names, err := collect(t.Context(), s, "", "")
		wantPassing(t, err, "list")
		if !slices.Equal(names, backupNames[:3]) {
			t.Errorf("%s: got %q before the error", fault, names)
		}
	}
}

func always(fault seaweed.Fault) func(*http.Request) seaweed.Fault {
	return func(*http.Request) seaweed.Fault { return fault }
}

func failedUploadLeavesNothing(t *testing.T, s Store, proxy *seaweed.Proxy, fault seaweed.Fault, text string) {
	putNames(t, s, "log/old")
	// SeaweedFS stores a large body in several chunks as it arrives.
	large := pattern(1, 25<<20)
	for _, data := range [][]byte{large[:100], large} {
		proxy.FailWhen(always(fault))
		wantPassing(t, s.Put(t.Context(), "log/old", data), text)
		wantPassing(t, s.Put(t.Context(), "log/new", data), text)
		proxy.FailWhen(nil)
		wantObject(t, s, "log/old", []byte("log/old"))
		_, err := s.Get(t.Context(), "log/new", len(data))
		wantPermanent(t, err, fs.ErrNotExist, "log/new")
		wantList(t, s, "log/", "", "log/old")
	}
	testkit.Must(t, s.Put(t.Context(), "log/new", large))
	wantObject(t, s, "log/new", large)
}

func lostAnswerLeavesAWholeObject(t *testing.T, s Store, proxy *seaweed.Proxy) {
	data := pattern(1, 1<<20)
	proxy.FailWhen(always(seaweed.LoseAnswer))
	wantPassing(t, s.Put(t.Context(), "x", data), "write")
	proxy.FailWhen(nil)
	wantObject(t, s, "x", data)
}

func oneFailureIsRetried(t *testing.T, s Store, proxy *seaweed.Proxy) {
	for i, fault := range []seaweed.Fault{seaweed.ServerError, seaweed.CutUpload} {
		proxy.FailWhen(func(*http.Request) seaweed.Fault {
			if proxy.Faults() == i {
				return fault
			}
			return seaweed.None
		})
		data := pattern(i, 1<<20)
		testkit.Must(t, s.Put(t.Context(), "x", data[:10], data[10:]))
		wantObject(t, s, "x", data)
	}
	if got := proxy.Faults(); got != 2 {
		t.Errorf("%d requests failed, want 2", got)
	}
}

func cutDownloadIsNoShortObject(t *testing.T, s Store, proxy *seaweed.Proxy) {
	testkit.Must(t, s.Put(t.Context(), "x", pattern(1, 1<<20)))
	proxy.FailWhen(always(seaweed.CutDownload))
	_, err := s.Get(t.Context(), "x", 1<<20)
	wantPassing(t, err, "EOF")
	wantPassing(t, s.ReadAt(t.Context(), "x", make([]byte, 1000), 10), "EOF")
}

func refusals(t *testing.T, url string) {
	with := func(name, value string) Store {
		seaweed.UseKeys(t)
		t.Setenv(name, value)
		return openWith(t, url)
	}
	for text, s := range map[string]Store{
		`the bucket "absent" does not exist`: openWith(t, strings.Replace(url, seaweed.Bucket, "absent", 1)),
		"403 SignatureDoesNotMatch":          with("AWS_SECRET_ACCESS_KEY", "wrong"),
		"403 InvalidAccessKeyId":             with("AWS_ACCESS_KEY_ID", "wrong"),
	} {
		_, err := collect(t.Context(), s, "runs/", "")
		wantPermanent(t, err, nil, text)
		_, err = s.Get(t.Context(), "runs/1", 1)
		wantPermanent(t, err, nil, text)
		wantPermanent(t, s.ReadAt(t.Context(), "runs/1", make([]byte, 1), 0), nil, text)
		wantPermanent(t, s.Delete(t.Context(), "runs/1"), nil, text)
		if strings.Contains(text, "absent") {
			// SeaweedFS takes the write for a wish to create the bucket, which these keys may not.
			text = "403 AccessDenied"
		}
		wantPermanent(t, s.Put(t.Context(), "runs/1", []byte("x")), nil, text)
	}
}
