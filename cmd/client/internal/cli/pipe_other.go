//go:build !linux

package cli

import (
	"errors"
	"time"
)

func pipeLevel(int) (int, error) { return 0, errors.ErrUnsupported }

func awaitReaderGone(int, time.Duration) bool { return false }
