package console

import (
	"embed"
	"path"
)

//go:embed web
var web embed.FS

// File is a part of the console's page.
type File struct {
	ContentType string
	Body        []byte
}

// contentTypes does not depend on the machine, as package mime does.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Files returns the files by the paths that they are served at.
func Files() map[string]File {
	files := map[string]File{}
	entries, _ := web.ReadDir("web") // What is embedded cannot fail to be read.
	for _, entry := range entries {
		body, _ := web.ReadFile("web/" + entry.Name())
		at := "/console/" + entry.Name()
		if entry.Name() == "index.html" {
			at = "/"
		}
		files[at] = File{contentTypes[path.Ext(entry.Name())], body}
	}
	return files
}
