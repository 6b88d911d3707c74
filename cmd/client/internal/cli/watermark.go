package cli

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
)

// watermarkFlags are consume's flags for event time.
type watermarkFlags struct {
	window, lateness, idleAfter option[time.Duration]
}

func (f *watermarkFlags) bind(flags *pflag.FlagSet) {
	f.window.bind(flags, "watermark", "", "print each record's watermark, rounded down to a `WINDOW` such as 5s, and whether its window had closed", parseWindow)
	f.lateness.bind(flags, "lateness", "", "with --watermark, hold the watermark back by this `DURATION` (default 0s)", parseLateness)
	f.idleAfter.bind(flags, "idle-after", "", "with --watermark, stop waiting for a partition that has had no append for this `DURATION` (default 1m)",
		positiveDuration)
}

func (f *watermarkFlags) check() error {
	if (f.lateness.given || f.idleAfter.given) && !f.window.given {
		return misuse("--lateness and --idle-after shape the watermark; add --watermark")
	}
	return nil
}

func parseWindow(text string) (time.Duration, error) {
	window, err := positiveDuration(text)
	if err == nil && window%time.Millisecond != 0 {
		err = errors.New("it must be a whole number of milliseconds, as event times are")
	}
	return window, err
}

func parseLateness(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	return 0, errors.New("it must be a duration that is not negative, such as 10s")
}
