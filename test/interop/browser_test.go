//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// A browser is one tab of headless Chromium, driven by the DevTools protocol over a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  chan devtoolsMessage
	lastID   int
	session  string

	mu sync.Mutex
	// complaints is what the page's console would show, and requested every address that the page asked for.
	complaints, requested []string
}

type devtoolsMessage struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

type params map[string]any

func newBrowser(t *testing.T) *browser {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v; run 'make interop' or test/interop/setup", err)
	}
	profile := tempDir(t)
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // It refuses to start as root otherwise.
	}
	theirInput, commands, err := os.Pipe()
	testkit.Must(t, err)
	messages, theirOutput, err := os.Pipe()
	testkit.Must(t, err)
	cmd.ExtraFiles, cmd.Env = []*os.File{theirInput, theirOutput}, append(os.Environ(), "XDG_CONFIG_HOME="+profile, "XDG_CACHE_HOME="+profile)
	process := spawn(t, cmd)
	testkit.Must(t, errors.Join(theirInput.Close(), theirOutput.Close()))

	b := &browser{t: t, commands: commands, replies: make(chan devtoolsMessage, 1)}
	var listening sync.WaitGroup
	listening.Go(func() { b.listen(messages) })
	t.Cleanup(func() {
		// Chromium takes this as the sign to exit, and then removes its temporary files.
		_ = commands.Close()
		select {
		case <-process.Done():
		case <-time.After(5 * time.Second):
		}
		_ = messages.Close()
		listening.Wait()
	})

	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", params{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", params{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	for _, domain := range []string{"Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	b.resize(1280, 930)
	return b
}

func (b *browser) listen(messages *os.File) {
	defer close(b.replies)
	for reader := bufio.NewReader(messages); ; {
		data, err := reader.ReadBytes(0)
		var m devtoolsMessage
		if err != nil || json.Unmarshal(data[:len(data)-1], &m) != nil {
			return
		}
		if m.ID != 0 {
			b.replies <- m
		} else {
			b.note(m)
		}
	}
}

func (b *browser) note(event devtoolsMessage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch event.Method {
	case "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded":
		b.complaints = append(b.complaints, string(event.Params))
	case "Network.requestWillBeSent":
		var sent struct{ Request struct{ URL string } }
		_ = json.Unmarshal(event.Params, &sent) // An empty address fails the test.
		b.requested = append(b.requested, sent.Request.URL)
	}
}

// call decodes the result, unless that is nil.
func (b *browser) call(method string, arguments params, result any) {
	b.t.Helper()
	b.lastID++
	command := params{"id": b.lastID, "method": method, "params": arguments}
	if b.session != "" {
		command["sessionId"] = b.session
	}
	encoded, err := json.Marshal(command)
	testkit.Must(b.t, err)
	_, err = b.commands.Write(append(encoded, 0))
	testkit.Must(b.t, err)
	select {
	case reply, ok := <-b.replies:
		if !ok || reply.Error != nil {
			b.t.Fatalf("%s failed, or Chromium has exited: %s", method, reply.Error)
		} else if result != nil {
			testkit.Must(b.t, json.Unmarshal(reply.Result, result))
		}
	case <-time.After(patience):
		b.t.Fatalf("Chromium does not answer %s", method)
	}
}

// evaluate formats an expression, and returns its value as a string.
func (b *browser) evaluate(format string, args ...any) string {
	b.t.Helper()
	var outcome struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", params{"expression": "(async () => String(await (" + fmt.Sprintf(format, args...) + ")))()", "awaitPromise": true}, &outcome)
	if outcome.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", format, outcome.ExceptionDetails)
	}
	return outcome.Result.Value
}

func (b *browser) open(address string) { b.call("Page.navigate", params{"url": address}, nil) }

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

func (b *browser) prefer(colours string) {
	b.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": colours}}}, nil)
}

// sees waits until the elements that match a selector have all the texts. Cells are separated by tabs.
func (b *browser) sees(selector string, texts ...string) {
	b.t.Helper()
	eventually(b.t, fmt.Sprintf("%s to show %q", selector, texts), func() error {
		got := b.evaluate(`[...document.querySelectorAll(%q)].map((e) => (e.innerText ?? e.textContent) + '\n').join('')`, selector)
		b.expectNoComplaints("Failed to load resource") // Whether those were expected is for the test to say.
		if got == "" || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(got, text) }) {
			return fmt.Errorf("it shows %.2000q", got)
		}
		return nil
	})
}

// fill types into a field, in place of what it holds.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.evaluate(`(document.querySelector(%q).focus(), document.activeElement.select())`, selector)
	b.call("Input.insertText", params{"text": text}, nil)
}

// follow reaches a link or a button with the Tab key, and presses Enter.
func (b *browser) follow(text string) {
	b.t.Helper()
	for range 200 {
		b.press("Tab")
		if b.evaluate(`document.activeElement.textContent`) == text {
			b.press("Enter")
			return
		}
	}
	b.t.Fatalf("the Tab key does not reach %q", text)
}

func (b *browser) press(key string) {
	event := params{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13, "ArrowLeft": 37}[key]}
	if key == "Enter" {
		event["text"] = "\r"
	}
	b.call("Input.dispatchKeyEvent", event, nil)
	b.call("Input.dispatchKeyEvent", params{"type": "keyUp", "key": key}, nil)
}

func (b *browser) screenshot() []byte {
	var shot struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &shot)
	return shot.Data
}

func (b *browser) expectNoComplaints(except ...string) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, complaint := range b.complaints {
		if !slices.ContainsFunc(except, func(text string) bool { return strings.Contains(complaint, text) }) {
			b.t.Fatalf("the browser's console shows %s", complaint)
		}
	}
}

func (b *browser) expectRequestsOnlyTo(base string) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.requested, func(address string) bool { return !strings.HasPrefix(address, base) }); i >= 0 {
		b.t.Errorf("the page asked for %q", b.requested[i])
	} else if len(b.requested) == 0 {
		b.t.Error("the browser has reported no request")
	}
}

// requestedFrom fails until the page has asked for an address with this prefix.
func (b *browser) requestedFrom(prefix string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.ContainsFunc(b.requested, func(address string) bool { return strings.HasPrefix(address, prefix) }) {
		return fmt.Errorf("nothing was asked of %s", prefix)
	}
	return nil
}

// holds waits until an expression is true.
func (b *browser) holds(what, format string, args ...any) {
	b.t.Helper()
	eventually(b.t, what, func() error {
		if got := b.evaluate(format, args...); got != "true" {
			return fmt.Errorf("%s is %s", fmt.Sprintf(format, args...), got)
		}
		return nil
	})
}
