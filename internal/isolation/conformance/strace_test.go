//go:build integration

package conformance

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/sandboxtest"
)

// The job names its files in full and keeps its temporary ones, so that both
// runs use the same names.
const buildJob = `
all: $(CURDIR)/a.o $(CURDIR)/b.o
	cc -save-temps -o $(CURDIR)/new $^
	mv $(CURDIR)/new $(CURDIR)/program
	rm $^
	$(CURDIR)/program
%.o: %.c
	cc -save-temps -c -o $@ $<
`

func TestRecordMissesNothingThatStraceSees(t *testing.T) {
	traced := regexp.MustCompile(`^(openat|execve|rename\w*|unlink\w*)\((?:AT_FDCWD, )?"([^"]+)"(.*) = \d+$`)
	sandboxtest.EachKind(t, func(h *host) {
		h.Env = append(h.Env, "PATH=/usr/bin:/bin", "LANG=C")
		h.Write("Makefile", buildJob)
		h.Write("a.c", "#include <stdio.h>\nint b(void);\nint main(void) { printf(\"%d\\n\", b()); }\n")
		h.Write("b.c", "#include <stdlib.h>\nint b(void) { return abs(-42); }\n")
		h.Glassroom("run", "--", "make").OK().Says("42\n")
		recorded := map[string]bool{}
		for _, e := range h.Events() {
			recorded[string(e.Kind)+" "+e.Target] = true
		}

		h.HostSh("strace -ff -qq -s 4096 -e trace=%file -o ../trace make")
		checked := map[audit.Kind]int{}
		for line := range strings.Lines(h.HostSh("cat ../trace.*")) {
			call := traced.FindStringSubmatch(strings.TrimSpace(line))
			if call == nil {
				continue
			}
			kind, name := audit.FileRead, filepath.Clean(h.Path(call[2]))
			switch {
			case call[1] == "execve":
				kind = audit.ProcessExec
				if resolved, err := filepath.EvalSymlinks(name); err == nil {
					name = resolved
				}
			case strings.HasPrefix(call[1], "rename"):
				kind = audit.FileRename
			case strings.HasPrefix(call[1], "unlink"):
				kind = audit.FileDelete
			case strings.Contains(call[3], "O_WRONLY") || strings.Contains(call[3], "O_RDWR"):
				kind = audit.FileWrite
			}
			if checked[kind]++; !recorded[string(kind)+" "+name] {
				h.T.Errorf("the record has no %s of %s", kind, name)
			}
		}
		if len(checked) != 5 {
			h.T.Fatalf("strace saw only %v", checked)
		}
		h.T.Log(checked)
	})
}
