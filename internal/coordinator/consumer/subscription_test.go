package consumer

import (
	"errors"
	"regexp"
	"testing"
)

func FuzzAPatternMatchesWholeNames(f *testing.F) {
	for _, pattern := range []string{"a|ab", `\Qab`, "a)|(b", "(?i)AB", "b", ".*?", "(?m)^a$", "x{1000}{1000}"} {
		f.Add(pattern, "ab")
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		whole, err := compilePattern(pattern)
		if err != nil {
			if !errors.Is(err, ErrBadPattern) {
				t.Fatalf("%q is refused with %v", pattern, err)
			}
			return
		}
		plain := regexp.MustCompile(pattern)
		plain.Longest()
		at := plain.FindStringIndex(name)
		if want := at != nil && at[0] == 0 && at[1] == len(name); whole.MatchString(name) != want {
			t.Errorf("%q matches all of %q: %v, want %v", pattern, name, !want, want)
		}
	})
}
