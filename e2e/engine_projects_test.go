//go:build integration

package e2e

import (
	"os"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/serviceimages"
)

func TestEngineRunsProjects(t *testing.T) {
	registry := startRegistry(t)
	imagetest.Push(t, registry+"/postgres:15", serviceimages.Postgres(t))
	project := func(t *testing.T, name string) (h *sandboxtest.Host, flags []string) {
		h = sandboxtest.New(t, "gvisor", false)
		h.Must(os.CopyFS(h.Project, os.DirFS("testdata/"+name)))
		h.Own(h.Project)
		return h, []string{"--use=docker:" + registry, "-e", "REGISTRY=" + registry}
	}

	t.Run("compose", func(t *testing.T) {
		h, flags := project(t, "compose")
		const add = "docker compose up --wait >&2 && curl -sS localhost:8080/cgi-bin/items?"
		h.Sh(add+"pear && docker compose down >&2", flags...).OK().Prints("apple,pear")
		h.Recorded(audit.ImagePull, audit.Allowed, "postgres:15")
		h.Recorded(audit.ProcessExec, audit.Allowed, "/bin/initdb")
		blockedNothing(h)
		if h.Exists("data") {
			t.Error("the database reached the host unreviewed")
		}
		h.Sh(add+"plum", append(flags, "--continue")...).OK().Prints("apple,pear,plum")
	})

	t.Run("testcontainers", func(t *testing.T) {
		h, flags := project(t, "testcontainers")
		tools := os.Getenv("GLASSROOM_TOOLS")
		modules, node := tools+"/npm/docker/lib/node_modules", tools+"/conda/docker/bin/node" // it needs Node 22
		h.Sh(node+" --test --test-reporter=tap", append(flags, "--ro", modules, "-e", "NODE_PATH="+modules)...).OK().Says("# pass 1")
		blockedNothing(h)
	})
}
