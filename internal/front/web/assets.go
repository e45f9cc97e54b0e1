package web

import (
	"embed"
	"net/http"
	"path"
)

//go:embed assets openapi.yaml
var files embed.FS

// serveAssets adds the dashboard's files. They contain no data, and need no token.
func serveAssets(mux *http.ServeMux) {
	// Not the host's table of types, which may lack these or have them wrong.
	types := map[string]string{
		".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8",
		".svg": "image/svg+xml", ".yaml": "application/yaml",
	}
	add := func(at, name string) {
		mux.HandleFunc("GET "+at, func(w http.ResponseWriter, _ *http.Request) {
			content, _ := files.ReadFile(name) // it is embedded
			w.Header().Set("Content-Type", types[path.Ext(name)])
			_, _ = w.Write(content)
		})
	}
	add(Prefix+"{$}", "assets/index.html")
	add(apiPrefix+"/openapi.yaml", "openapi.yaml")
	entries, _ := files.ReadDir("assets")
	for _, entry := range entries {
		add(Prefix+entry.Name(), "assets/"+entry.Name())
	}
}
