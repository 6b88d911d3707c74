package faults

import (
	"errors"
	"io"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/test/cluster/internal/damage"
)

// damageJournal cuts a broker's power, so that only its journal has its latest entries, and then damages that.
// If the journal holds nothing, the step is recorded as the power cut that it was.
func damageJournal(spoil func(t *turn, id int, path string, offset int64) error) func(*turn) error {
	return func(t *turn) error {
		id := t.victim()
		err := t.bounce(id, func() error {
			if err := t.PowerCut(id); err != nil {
				return err
			}
			path, offset, err := damage.PickJournalByte(t.Disk(id), t.Dir(id), t.random)
			if errors.Is(err, io.EOF) {
				t.step.Kind = PowerOne
				return nil
			} else if err != nil {
				return err
			}
			return spoil(t, id, path, offset)
		})
		if err != nil {
			return err
		}
		return t.awaitHealth()
	}
}

func (t *turn) flipJournal(id int, path string, offset int64) error {
	_, err := t.FlipBit(id, path, offset, t.random.IntN(8))
	return err
}

// wreckJournal leaves no trace of whose entries are lost: the file goes, is cut short, or loses a whole block.
func (t *turn) wreckJournal(id int, path string, offset int64) error {
	how := t.random.IntN(3)
	if how == 0 {
		return t.Disk(id).Remove(path)
	}
	file, err := t.Disk(id).Open(path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	if how == 1 {
		err = file.Truncate(offset)
	} else {
		err = file.WriteAt([][]byte{make([]byte, damage.JournalBlockBytes)}, offset-offset%damage.JournalBlockBytes)
	}
	return errors.Join(err, file.Close())
}
