// Package overlap lets tests that mostly wait run more at a time than there are cores.
package overlap

import (
	"flag"
	"runtime"
	"strconv"
)

// Tests sets the default of -parallel. Call it from TestMain; the command line still overrides it.
func Tests(perCore int) {
	if err := flag.Set("test.parallel", strconv.Itoa(perCore*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
}
