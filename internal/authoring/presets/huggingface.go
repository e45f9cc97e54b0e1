package presets

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/policy"
)

// hubStorage covers the hosts that the Hub lists in /.well-known/meta.json, and Xet's.
var hubStorage = []string{"cdn-lfs.hf.co", "cdn-lfs-us-1.hf.co", "cdn-lfs-eu-1.hf.co", "*.cdn.hf.co", "*.xethub.hf.co", "*.xethub-eu.hf.co"}

func huggingface(b *builder) error {
	const hub = "https://huggingface.co"
	address := strings.TrimRight(cmp.Or(b.getenv("HF_ENDPOINT"), hub), "/")
	e, err := b.mirror(address)
	if err != nil {
		return fmt.Errorf("HF_ENDPOINT: %w", err)
	}
	if address == hub {
		e.rule.Private = false
	} else {
		b.setenv("HF_ENDPOINT", b.address(e))
	}
	e.rule.Requests = hubRequests(e.url.EscapedPath())
	b.allow(e.rule)
	for _, host := range hubStorage {
		b.sideHost(policy.HostRule{Host: host, Requests: []policy.RequestRule{{Method: []string{"GET", "HEAD"}}}})
	}
	cache := cmp.Or(b.getenv("XDG_CACHE_HOME"), filepath.Join(b.Home, ".cache"))
	file := cmp.Or(b.getenv("HF_TOKEN_PATH"), filepath.Join(cmp.Or(b.getenv("HF_HOME"), filepath.Join(cache, "huggingface")), "token"))
	switch {
	case b.getenv("HF_TOKEN") != "":
		b.secret("HF_TOKEN", e.bind("env:HF_TOKEN"))
	case b.getenv("HUGGING_FACE_HUB_TOKEN") != "":
		b.secret("HF_TOKEN", e.bind("env:HUGGING_FACE_HUB_TOKEN"))
	case strings.TrimSpace(b.read(file)) != "":
		b.secret("HF_TOKEN", e.bind("file:"+b.outside(file)))
	}
	b.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
	b.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
	return nil
}

// hubRequests names each call, since a GET below /api can also return the
// account's settings, or a token with which to write.
func hubRequests(root string) []policy.RequestRule {
	var reads, posts []string
	// Old repositories have a name and no owner.
	for _, repo := range []string{"/*", "/*/*"} {
		for _, kind := range []string{"", "/datasets", "/spaces"} {
			reads = append(reads, kind+repo+"/resolve/**")
		}
		for _, kind := range []string{"/api/models", "/api/datasets"} {
			for _, call := range []string{"", "/revision/**", "/tree/**", "/refs", "/commits/**", "/xet-read-token/**"} {
				reads = append(reads, kind+repo+call)
			}
			posts = append(posts, kind+repo+"/paths-info/**")
		}
	}
	reads = append(reads, "/api/models", "/api/datasets", "/api/resolve-cache/**", "/api/agent-harnesses",
		"/api/spaces/*/*", "/api/spaces/*/*/revision/**", "/api/spaces/*/*/tree/**", "/api/spaces/*/*/xet-read-token/**")
	return append(requestsTo("GET HEAD", root, reads...), requestsTo("POST", root, posts...)...)
}
