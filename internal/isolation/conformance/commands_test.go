package conformance

import (
	"debug/elf"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// loaderOf returns a program's dynamic loader.
func loaderOf(h *host, program string) string {
	file, err := elf.Open(program)
	h.Must(err)
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			text, err := io.ReadAll(segment.Open())
			h.Must(err)
			return strings.TrimRight(string(text), "\x00")
		}
	}
	h.T.Fatalf("%s has no dynamic loader", program)
	return ""
}

func TestCommandAllowlist(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		tools := h.Mkdir(h.Dir + "/tools")
		h.Write(tools+"/by-sh", "#!/usr/bin/env sh\necho script\n")
		h.Write(tools+"/by-echo", "#!/bin/echo ran\n")
		ways := map[string]string{
			"directly":      "/bin/echo ran",
			"a grandchild":  `sh -c 'sh -c "/bin/echo ran"'`,
			"a copy":        "$A exec-copy /bin/echo /tmp/cat ran",
			"a memfd":       "$A exec-memfd /bin/echo ran",
			"the loader":    loaderOf(h, "/bin/echo") + " /bin/echo ran",
			"a #! line":     tools + "/by-echo",
			"a link's name": "ln -s /bin/echo /tmp/ln; /tmp/ln ran",
		}
		var script strings.Builder
		for way, command := range ways {
			fmt.Fprintf(&script, "case $(%s 2>/dev/null) in ran*) echo %q;; esac\n", command, way)
		}
		open := h.Sh(script.String(), withAttempt(h, "--ro", tools)...).OK()
		for way := range ways {
			open.Says(way)
		}
		allow := h.Policy(fmt.Sprintf("commands: {allow: [sh, cat, ln, %s, %s/by-sh, %[2]s/by-echo]}", attemptProgram(h), tools))
		h.Sh(script.String()+"echo allowed | cat; "+tools+"/by-sh", withAttempt(h, "--ro", tools, allow)...).OK().Prints("allowed\nscript")
		if e := h.Recorded(audit.ProcessExec, audit.Blocked, "/echo"); len(e.Argv) == 0 {
			h.T.Fatalf("recorded %+v", e)
		}
		h.Glassroom("run", allow, "--", "id").Exits(126).Says("commands")
	})
}

func TestAllowedCommandCannotBeReplaced(t *testing.T) {
	sandboxtest.EachKind(t, func(h *host) {
		h.Sh("true", h.Policy("commands: {allow: [sh, "+h.Write("tool", "#!/bin/sh\n")+"]}")).Exits(125).Says("can write")

		tool := h.Write(h.Home+"/tools/bin/tool", "#!/bin/sh\necho real\n")
		flags := []string{"-q", "--ro", h.Home + "/tools/bin", h.Policy("commands: {allow: [sh, mv, mkdir, cp, " + tool + "]}")}
		h.Sh(`~/tools/bin/tool; mv ~/tools ~/moved && mkdir -p ~/tools/bin && cp /bin/echo ~/tools/bin/tool && ~/tools/bin/tool planted`, flags...).
			Prints("real")
	})
}

func TestCommandDenylist(t *testing.T) {
	sandboxtest.Each(t, func(h *host) {
		script := fmt.Sprintf(`id -u; cp /usr/bin/id /tmp/x; /tmp/x -u; %s /usr/bin/id -u; /bin/echo other`, loaderOf(h, "/usr/bin/id"))
		h.Sh(script, "-q").Prints("1000\n1000\n1000\nother")
		deny := h.Policy("commands: {deny: [id]}")
		h.Sh(script, "-q", deny).Prints("other")
		h.Recorded(audit.ProcessExec, audit.Blocked, "/id")
		h.Glassroom("run", deny, "--", "id").Exits(126)
	})
}
