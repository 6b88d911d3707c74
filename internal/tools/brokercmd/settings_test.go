package brokercmd

import "testing"

func TestAConfigFileIsReadHoweverItWasSaved(t *testing.T) {
	for name, text := range map[string]string{
		"utf-16le": "\xff\xfei\x00d\x00=\x007\x00\r\x00\n\x00",
		"utf-16be": "\xfe\xff\x00i\x00d\x00=\x007",
		"latin-1":  "# caf\xe9\nid = 7\n",
		"cr":       "# A comment.\rid = 7\r",
	} {
		if got, _, stderr := runUntilStart(t, "serve", "--config", writeFile(t, "node.conf", text)); got == nil || got.ID != 7 {
			t.Errorf("%s: got %+v, %s", name, got, stderr)
		}
	}
}

func TestAValueInAnotherFormatsSyntaxIsNotTakenAsItIs(t *testing.T) {
	for value, want := range map[string]string{
		"'/data'":          "straight double quotes",
		"“/data”":          "straight double quotes",
		"/data ; the SSD":  "a comment needs",
		"/data // the SSD": "a comment needs",
		"~/data":           "not expanded",
		"${HOME}/data":     "not expanded",
	} {
		wantMisuse(t, want, "serve", "--config", writeFile(t, "node.conf", "dir = "+value))
		if got, _, stderr := runUntilStart(t, "serve", "--config", writeFile(t, "node.conf", `dir = "`+value+`"`)); got == nil || got.Dir != value {
			t.Errorf("%s in double quotes: got %+v, %s", value, got, stderr)
		}
	}
}
