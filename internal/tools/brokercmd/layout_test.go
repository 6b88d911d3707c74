package brokercmd

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestALayoutIsSavedWholeOrNotAtAll(t *testing.T) {
	const want = `{"format":1,"nodes":3,"port":9000}` + "\n"
	for _, mishap := range faultfs.Mishaps {
		for trial := range faultfs.Sweep(mishap, 1) {
			trial.Arm()
			saveErr := layout{Format: 1, Nodes: 3, Port: 9000}.save(trial.Boot(), "/a/b")
			testkit.Must(t, trial.PowerCut())
			data, err := vfs.ReadFile(trial.Raw(), "/a/b/"+layoutFile)
			if string(data) != want && (saveErr == nil || !errors.Is(err, fs.ErrNotExist)) {
				t.Errorf("%v: the save gave %v, and left %q (%v)", trial, saveErr, data, err)
			}
		}
	}
}
