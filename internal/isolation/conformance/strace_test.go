//go:build integration

package conformance

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// The job keeps its temporary files, so that both runs use the same names. tar
// and rm name files from a folder's descriptor. Accounts are looked up differently
// inside, so tar does without.
const buildJob = `
all: $(CURDIR)/a.o $(CURDIR)/b.o
	cc -save-temps -o $(CURDIR)/new $^
	mv $(CURDIR)/new $(CURDIR)/program
	rm $^
	$(CURDIR)/program
	mkdir -p dist/bin copy
	cp program dist/bin
	tar --numeric-owner -cf dist.tar dist
	tar --numeric-owner -C copy -xf dist.tar
	rm -r dist copy
%.o: %.c
	cc -save-temps -c -o $@ $<
`

func TestRecordMissesNothingThatStraceSees(t *testing.T) {
	traced := regexp.MustCompile(`^(open\w*|creat|execve\w*|rename\w*|unlink\w*|rmdir)\((.*) = \d+(<.*>)?$`)
	named := regexp.MustCompile(`^(?:\w+<([^>]+)>, )?"([^"]+)"`)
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

		h.HostSh("strace -ff -qq -y -s 4096 -e trace=%file -o ../trace make")
		checked := map[audit.Kind]int{}
		for line := range strings.Lines(h.HostSh("cat ../trace.*")) {
			call := traced.FindStringSubmatch(strings.TrimSpace(line))
			if call == nil {
				continue
			}
			file := named.FindStringSubmatch(call[2])
			if file == nil {
				h.T.Fatalf("no file in %s", line)
			}
			kind, name := audit.FileRead, filepath.Clean(h.Path(file[2]))
			if file[1] != "" && !filepath.IsAbs(file[2]) {
				name = filepath.Join(file[1], file[2])
			}
			switch {
			case call[1] == "execve":
				kind = audit.ProcessExec
				if resolved, err := filepath.EvalSymlinks(name); err == nil {
					name = resolved
				}
			case strings.HasPrefix(call[1], "rename"):
				kind = audit.FileRename
			case strings.HasPrefix(call[1], "unlink") || call[1] == "rmdir":
				kind = audit.FileDelete
			case call[1] == "creat" || strings.Contains(call[2], "O_WRONLY") || strings.Contains(call[2], "O_RDWR"):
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
