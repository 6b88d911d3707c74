package recordtext

import (
	"strings"
	"testing"
)

func TestAKeyWithQuotesOrBracketsIsCutWhereThatIsPlain(t *testing.T) {
	for key, values := range map[string][]string{
		"O'Brien":   {"1", "it's,O'Neill", "the boys',2"},
		`5"`:        {`6"`, `"six",7`},
		":-(":       {"1", ":-)", "then :-),2"},
		"'90s":      {"it's,2", "the boys' club"},
		"(untitled": {"1", "see a)"},
		"[":         {"17"},
		`"`:         {"17"},
		`"Mill"`:    {`"a,b"`},
		`{"a":"}"}`: {`{"b":1,"c":2}`},
		`[5"]`:      {`"a"`},
		`"a""b"`:    {`"c",1`},
		`""`:        {`"",1`},
		`"5"""`:     {`"c",1`},
		"f(x) [y]":  {"(a,b)"},
		"":          {`"a,b"`},
	} {
		for _, value := range values {
			gotKey, gotValue, err := CutKey([]byte(key+","+value), []byte(","))
			if err != nil || string(gotKey) != key || string(gotValue) != value {
				t.Errorf("%s,%s: got %q, %q, %v", key, value, gotKey, gotValue, err)
			}
		}
	}
	if key, _, err := CutKey([]byte("[a] b"), []byte("] ")); err != nil || string(key) != "[a" {
		t.Errorf("a separator that is itself the closer: got %q, %v", key, err)
	}
}

func TestASeparatorInsideAQuoteOrBracketIsAmbiguous(t *testing.T) {
	for _, line := range []string{
		`"Mill, North",42`, ` "Mill, North",42`, `'Mill, North',42`, `'O'Brien, Pat',42`, `"Mill,`, `",a",1`, `"a""b,c",1`, `"a\",b",1`,
		`{"a":1,"b":2},v`, `{"a":1,"b":2}`, `{"a}":1,"b":2},v`, `{"a":{},"b":2},v`, `[1,2],v`, `(1,2),v`, `f(a,b),v`, `Mill (North, East) Ltd,42`, `name="a,b",3`,
		`"Mill ""x"", North",42`, `"5"",6",1`, `'a ''x'', b',1`,
	} {
		if key, _, err := CutKey([]byte(line), []byte(",")); err == nil || !strings.Contains(err.Error(), "ambiguous") {
			t.Errorf("%s: got the key %q, %v", line, key, err)
		}
	}
}
